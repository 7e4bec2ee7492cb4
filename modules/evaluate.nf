// Judge every arm's predictions against the outcomes.
process EVALUATE {
    input:
    stdin
    path predictions, stageAs: 'predictions/?.json'
    path refits, stageAs: 'refits/?.json'

    output:
    path 'evaluation.json', emit: evaluation
    path 'tables', emit: tables

    script:
    """
    histoprog evaluate - --predictions predictions --refits refits
    """

    stub:
    """
    mkdir tables
    touch evaluation.json
    """
}
