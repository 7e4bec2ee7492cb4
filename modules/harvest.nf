// Sample the tiles of a batch's development slides, to train an encoder on.
process HARVEST {
    tag "${batch}"
    label 'threaded'

    input:
    tuple val(batch), stdin, path(slides, stageAs: 'slides/?/*'), path('tiles'), path('tiled')

    output:
    tuple val(batch), path('harvest')

    script:
    """
    histoprog harvest - --slides slides --tiles tiles --statuses tiled --threads ${task.cpus}
    """

    stub:
    """
    mkdir harvest
    """
}
