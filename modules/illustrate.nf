// Map the final clusters on a batch's slides, and pick typical tiles.
process ILLUSTRATE {
    tag "${batch}"

    input:
    tuple val(batch), stdin, path('features'), path('masks'), path('crops')
    path 'atlas.h5'

    output:
    path 'cluster_maps', emit: maps
    path 'gallery.h5', emit: gallery
    path 'assignments.h5', emit: assignments

    script:
    """
    histoprog illustrate - --atlas atlas.h5 --features features --masks masks --crops crops
    """

    stub:
    """
    mkdir cluster_maps
    touch gallery.h5 assignments.h5
    """
}
