// Map the final clusters on a batch's slides, pick typical tiles, and write each slide as AnnData.
process MAP_CLUSTERS {
    tag "${batch}"

    input:
    tuple val(batch), stdin, path(features, stageAs: 'features/?'), path('masks'), path('crops'), path('whole')
    path 'atlas.h5'

    output:
    path 'cluster_maps', emit: maps
    path 'gallery.h5', emit: gallery
    path 'assignments.h5', emit: assignments
    path 'results/**', emit: results, optional: true

    script:
    """
    histoprog map-clusters -
    add-results cluster_maps atlas/maps
    add-results overviews zoom
    add-results anndata atlas/tiles
    """

    stub:
    """
    mkdir cluster_maps
    touch gallery.h5 assignments.h5
    """
}
