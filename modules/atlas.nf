// Cluster the tiles of one fold's training patients.
process ATLAS {
    tag "${fold}"
    label 'threaded'
    label 'large'
    // A GPU would idle through Leiden, which is most of the task unless the search is exact.
    label params.neighbours == 'exact' ? 'gpu' : 'cpu'

    input:
    tuple val(fold), stdin
    path samples, stageAs: 'samples/?.h5'

    output:
    tuple val(fold), path('atlas.h5'), emit: atlas
    path 'results/**', emit: results, optional: true

    script:
    """
    histoprog atlas - --threads ${task.cpus}
    [ ${fold} != final ] || add-results atlas.h5 atlas/atlas.h5
    """

    stub:
    """
    touch atlas.h5
    """
}
