// Fetch the encoder's weights, or check those of --weights, once for all batches.
process FETCH_WEIGHTS {
    label 'online'

    input:
    stdin
    tuple path('local/config.json'), path('local/model.safetensors')

    output:
    path 'weights'

    script:
    """
    histoprog fetch-weights -
    """

    stub:
    """
    mkdir weights
    """
}
