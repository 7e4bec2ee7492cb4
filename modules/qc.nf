// Find the tissue and artefacts of a batch of slides.
process QC {
    tag "${batch}"
    label 'threaded'

    input:
    tuple val(batch), stdin, path(slides, stageAs: 'slides/?/*')

    output:
    tuple val(batch), path('masks')

    script:
    """
    histoprog qc - --threads ${task.cpus}
    """

    stub:
    """
    mkdir masks
    """
}
