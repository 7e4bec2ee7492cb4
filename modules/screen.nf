// Drop a batch's tiles of the clusters that a reviewer flagged as artefacts.
process SCREEN {
    tag "${batch}"

    input:
    tuple val(batch), stdin, path('features'), path('nuclei'), path('patches')
    path 'atlas.h5'

    output:
    tuple val(batch), path('screened/features'), path('screened/nuclei'), path('screened/patches'), emit: kept
    path 'screened/artefacts.json', emit: counts

    script:
    """
    histoprog screen - --atlas atlas.h5 --features features --nuclei nuclei --patches patches
    """

    stub:
    """
    mkdir -p screened/features screened/nuclei screened/patches
    touch screened/artefacts.json
    """
}
