// Cut some of a batch's slides into pictures for the report's viewer.
process ZOOM {
    tag "${batch}"

    input:
    tuple val(batch), stdin, path(slides, stageAs: 'slides/?/*'), path('masks')

    output:
    path 'zoom'

    script:
    """
    histoprog zoom - --slides slides --masks masks
    """

    stub:
    """
    mkdir zoom
    """
}
