// Sample the tiles of a batch's development slides, to train an encoder on.
process SAMPLE_TILES {
    tag "${batch}"
    label 'threaded'

    input:
    tuple val(batch), stdin, path(slides, stageAs: 'slides/?/*'), path('tiles'), path('tiled')

    output:
    path 'pixels'

    script:
    """
    histoprog sample-tiles - --threads ${task.cpus}
    """

    stub:
    """
    mkdir pixels
    """
}
