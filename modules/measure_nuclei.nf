// Measure the nuclei of a batch of slides, and cut any tiles that a region network learns from.
process MEASURE_NUCLEI {
    tag "${batch}"

    input:
    tuple val(batch), stdin, path(slides, stageAs: 'slides/?/*'), path('masks')

    output:
    tuple val(batch), path('nuclei'), emit: nuclei
    tuple val(batch), path('patches'), emit: patches
    path 'counts.json', emit: counts

    script:
    """
    histoprog measure-nuclei -
    """

    stub:
    """
    mkdir nuclei patches
    touch counts.json
    """
}
