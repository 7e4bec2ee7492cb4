// Register a batch's fluorescence or IHC sections, and carry their cells onto the H&E.
process REGISTER {
    tag "${batch}"
    label 'large'

    input:
    tuple val(batch), stdin, path(slides, stageAs: 'slides/?/*'), path(sections, stageAs: 'sections/?/*'), path('masks')

    output:
    tuple val(batch), path('cells'), emit: cells
    path 'registration', emit: pictures
    path 'sections.json', emit: outcomes

    script:
    """
    histoprog register - --slides slides --sections sections --masks masks
    """

    stub:
    """
    mkdir cells registration
    touch sections.json
    """
}
