// Cut some of a batch's slides into pictures for the report's viewer.
process PREPARE_VIEWER {
    tag "${batch}"

    input:
    tuple val(batch), stdin, path(slides, stageAs: 'slides/?/*'), path('masks')

    output:
    path 'zoom', emit: zoom
    path 'results/**', emit: results, optional: true

    script:
    """
    histoprog prepare-viewer -
    for folder in zoom/*/; do add-results "\${folder%/}" "\${folder%/}.pieces"; done
    """

    stub:
    """
    mkdir zoom
    """
}
