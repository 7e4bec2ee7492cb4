// Apply one fold's attention arms, and draw their attention. Its job holds no outcome at all.
process SCORE_MIL {
    tag "${fold}"
    label 'gpu'
    label 'large'

    input:
    tuple val(fold), stdin, path(models, stageAs: 'models/?')
    path features, stageAs: 'features/?'
    path masks, stageAs: 'masks/?'

    output:
    path 'predictions.json', emit: predictions
    path 'attention', emit: attention
    path 'heatmaps', emit: heatmaps
    path 'results/**', emit: results, optional: true

    script:
    """
    histoprog score-mil -
    add-results attention attention
    add-results heatmaps attention
    """

    stub:
    """
    mkdir attention heatmaps
    touch predictions.json
    """
}
