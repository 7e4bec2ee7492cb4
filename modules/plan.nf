// Check the tables and parameters, and write the other tasks' jobs.
process PLAN {
    label 'online'

    input:
    tuple stdin, path('sheet'), path('clinical'), path('given'), path(arrays, stageAs: 'arrays/?'), path('qc_summary.json')

    output:
    path 'plan.json'

    script:
    """
    histoprog plan -
    """

    stub:
    // The plan reads no slide, and the rest of a stub run needs it.
    """
    histoprog plan -
    """
}
