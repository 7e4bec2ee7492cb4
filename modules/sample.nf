// Draw the random tiles of a batch that atlases are made from.
process SAMPLE {
    tag "${batch}"

    input:
    tuple val(batch), stdin, path('features')

    output:
    path 'sample.h5'

    script:
    """
    histoprog sample - --features features
    """

    stub:
    """
    touch sample.h5
    """
}
