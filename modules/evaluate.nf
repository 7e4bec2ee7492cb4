// Judge every arm's predictions against the outcomes.
process EVALUATE {
    input:
    stdin
    path predictions, stageAs: 'predictions/?.json'
    path permutations, stageAs: 'permutations/?.json'

    output:
    path 'evaluation.json', emit: evaluation
    path 'results/**', emit: results, optional: true

    script:
    """
    histoprog evaluate -
    add-results tables .
    """

    stub:
    """
    touch evaluation.json
    """
}
