// Describe the texture of a batch of slides in small tiles, which regions are learned from.
process EMBED_TEXTURE {
    tag "${batch}"
    label 'threaded'
    label 'gpu'

    input:
    tuple val(batch), stdin, path(slides, stageAs: 'slides/?/*'), path('masks')
    path 'weights'

    output:
    tuple val(batch), path('texture')

    script:
    """
    histoprog embed-texture - --threads ${task.cpus}
    """

    stub:
    """
    mkdir texture
    """
}
