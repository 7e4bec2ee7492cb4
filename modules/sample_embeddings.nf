// Draw the random tiles of a batch that atlases are made from.
process SAMPLE_EMBEDDINGS {
    tag "${batch}"

    input:
    tuple val(batch), stdin, path(features, stageAs: 'features/?')

    output:
    path 'sample.h5'

    script:
    """
    histoprog sample-embeddings -
    """

    stub:
    """
    touch sample.h5
    """
}
