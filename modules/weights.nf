// Fetch the encoder's weights, or check those of --weights, once for all batches.
process WEIGHTS {
    label 'online'

    input:
    stdin
    tuple path(config, stageAs: 'local/config.json'), path('local/model.safetensors')

    output:
    path 'weights'

    script:
    """
    histoprog weights - ${config ? '--local local' : ''}
    """

    stub:
    """
    mkdir weights
    """
}
