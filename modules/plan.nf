// Check the tables and parameters, and write every other task's job.
process PLAN {
    label 'online'

    input:
    stdin
    path sheet, stageAs: 'sheet'
    path clinical, stageAs: 'clinical'
    path given, stageAs: 'given'
    path arrays, stageAs: 'arrays/?'

    output:
    path 'plan.json'

    script:
    """
    histoprog plan - ${sheet ? '--sheet sheet' : ''} ${clinical ? '--clinical clinical' : ''} ${given ? '--given given' : ''}
    """

    stub:
    // The plan reads no slide, and the rest of a stub run needs it.
    """
    histoprog plan - ${sheet ? '--sheet sheet' : ''} ${clinical ? '--clinical clinical' : ''} ${given ? '--given given' : ''}
    """
}
