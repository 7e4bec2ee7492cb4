// Tabulate the final clusters, and each patient's mix of them.
process CENSUS {
    input:
    stdin
    path 'atlas.h5'
    path profiles, stageAs: 'profiles/?.h5'

    output:
    path 'census.json', emit: census
    path 'tables', emit: tables

    script:
    """
    histoprog census - --atlas atlas.h5 --profiles profiles
    """

    stub:
    """
    mkdir tables
    touch census.json
    """
}
