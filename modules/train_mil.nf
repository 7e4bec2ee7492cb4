// Train one attention arm on one fold's training patients. Its job holds no other outcome.
// Its checkpoints lie outside the task's folder, as PRETRAIN's do.
process TRAIN_MIL {
    tag "${name}"
    label 'gpu'
    label 'large'

    input:
    tuple val(fold), val(name), stdin
    path features, stageAs: 'features/?'
    path 'among_checkpoints'

    output:
    tuple val(fold), path('model'), emit: model
    path 'predictions.json', emit: predictions
    path 'results/**', emit: results, optional: true

    script:
    """
    histoprog train-mil - --checkpoints "\$(dirname "\$(readlink -f among_checkpoints)")"
    [ ${fold} != final ] || add-results model model
    """

    stub:
    """
    mkdir model
    touch predictions.json
    """
}
