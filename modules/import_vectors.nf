// Read a batch of slides' vectors, which a slide-level encoder made.
process IMPORT_VECTORS {
    tag "${batch}"

    input:
    tuple val(batch), stdin, path(slides, stageAs: 'slides/?/*')

    output:
    path 'summary.h5', emit: summary
    path 'vectors.json', emit: vectors

    script:
    """
    histoprog import-vectors -
    """

    stub:
    """
    touch summary.h5 vectors.json
    """
}
