// Train one attention arm on one fold's training patients. Its job holds no other outcome.
process TRAIN {
    tag "${fold}"
    label 'gpu'
    label 'large'

    input:
    tuple val(fold), stdin
    path features, stageAs: 'features/?'

    output:
    tuple val(fold), path('model')

    script:
    """
    histoprog train - --features features
    """

    stub:
    """
    mkdir model
    """
}
