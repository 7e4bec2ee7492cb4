// Fetch the encoder's weights, once for all batches.
process WEIGHTS {
    label 'online'

    input:
    stdin

    output:
    path 'weights'

    script:
    """
    histoprog weights -
    """

    stub:
    """
    mkdir weights
    """
}
