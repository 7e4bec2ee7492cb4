// Apply every fold's region networks to a batch of slides, in one pass.
process MAPS {
    tag "${batch}"
    label 'threaded'
    label 'gpu'

    input:
    tuple val(batch), stdin, path(slides, stageAs: 'slides/?/*'), path('masks'), path('nuclei'), path('features')
    path regions, stageAs: 'regions/?'

    output:
    tuple val(batch), path('scores'), emit: scores
    path 'maps', emit: maps
    path 'mapped.json', emit: counts
    path 'extremes.h5', emit: extremes

    script:
    """
    histoprog maps - --slides slides --masks masks --nuclei nuclei --features features --regions regions --threads ${task.cpus}
    """

    stub:
    """
    mkdir scores maps
    touch mapped.json extremes.h5
    """
}
