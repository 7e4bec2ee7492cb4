// Fit the arms on one fold's training patients, or take the frozen ones, and score the others.
// Its job holds no held-out outcome.
process REGRESSION {
    tag "${fold}"

    input:
    tuple val(fold), stdin, path('atlas.h5'), path('regions'), path('frozen')
    path summaries, stageAs: 'summaries/?.h5'

    output:
    path 'predictions.json', emit: predictions
    path 'model', emit: model, optional: true
    path 'results/**', emit: results, optional: true

    script:
    """
    histoprog regression -
    [ ${fold} != final ] || add-results model model
    """

    stub:
    """
    mkdir model
    touch predictions.json
    """
}
