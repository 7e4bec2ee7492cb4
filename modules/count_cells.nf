// Count a batch's cells by tile, beside the relevance from the fold that held them out.
process COUNT_CELLS {
    tag "${batch}"

    input:
    tuple val(batch), stdin, path('cells'), path('masks'), path('nuclei'), path('scores')
    path regions, stageAs: 'regions/?'

    output:
    path 'counted'

    script:
    """
    histoprog count-cells - --cells cells --masks masks --nuclei nuclei --scores scores --regions regions
    """

    stub:
    """
    mkdir counted
    """
}
