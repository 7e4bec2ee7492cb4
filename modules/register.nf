// Register a batch's fluorescence or IHC sections, and carry their cells onto the H&E.
process REGISTER {
    tag "${batch}"
    label 'large'

    input:
    tuple val(batch), stdin, path(slides, stageAs: 'slides/?/*'), path(sections, stageAs: 'sections/?/*'), path('masks')

    output:
    path 'cells', emit: cells
    path 'registration', emit: registration
    path 'sections.json', emit: sections
    path 'results/**', emit: results, optional: true

    script:
    """
    histoprog register -
    add-results registration registration
    """

    stub:
    """
    mkdir cells registration
    touch sections.json
    """
}
