// Apply one fold's attention arms. Its job holds no outcome at all.
process ATTEND {
    tag "${fold}"
    label 'gpu'
    label 'large'

    input:
    tuple val(fold), stdin, path(models, stageAs: 'models/?')
    path features, stageAs: 'features/?'

    output:
    path 'predictions.json', emit: predictions
    path 'attention', emit: attention

    script:
    """
    histoprog attend - --models models --features features
    """

    stub:
    """
    mkdir attention
    touch predictions.json
    """
}
