// Lay the tile grid on a batch's masks, and draw it.
process TILE {
    tag "${batch}"

    input:
    tuple val(batch), stdin, path('masks')

    output:
    tuple val(batch), path('tiles'), emit: tiles
    tuple val(batch), path('statuses'), emit: statuses
    path 'overlays', emit: overlays
    path 'results/**', emit: results, optional: true

    script:
    """
    histoprog tile -
    add-results overlays qc
    """

    stub:
    """
    mkdir tiles statuses overlays
    """
}
