// Fetch the weights that regions are seen through, or check those of --texture_weights, once for all batches.
process FETCH_TEXTURE_WEIGHTS {
    label 'online'

    input:
    stdin
    tuple path('texture_local/config.json'), path('texture_local/model.safetensors')

    output:
    path 'weights'

    script:
    """
    histoprog fetch-texture-weights -
    """

    stub:
    """
    mkdir weights
    """
}
