// Draw the attention on a batch's slides.
process HEATMAPS {
    tag "${batch}"

    input:
    tuple val(batch), stdin, path('features'), path('masks')
    path attention, stageAs: 'attention/?'

    output:
    path 'heatmaps'

    script:
    """
    histoprog heatmaps - --features features --masks masks --attention attention
    """

    stub:
    """
    mkdir heatmaps
    """
}
