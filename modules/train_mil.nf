include { checkpointsOption } from '../subworkflows/site'

// Train one attention arm on one fold's training patients. Its job holds no other outcome.
process TRAIN_MIL {
    tag "${name}"
    label 'gpu'
    label 'large'

    input:
    tuple val(fold), val(name), stdin
    path features, stageAs: 'features/?'

    output:
    tuple val(fold), path('model'), emit: model
    path 'predictions.json', emit: predictions
    path 'results/**', emit: results, optional: true

    script:
    """
    histoprog train-mil - ${checkpointsOption()}
    [ ${fold} != final ] || add-results model model
    """

    stub:
    """
    mkdir model
    touch predictions.json
    """
}
