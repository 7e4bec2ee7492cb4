// Score a batch's tiles for every fold's regions, and draw each slide's map.
process MAP_REGIONS {
    tag "${batch}"
    label 'threaded'
    label 'gpu'

    input:
    tuple val(batch), stdin, path(slides, stageAs: 'slides/?/*'), path('masks'), path('nuclei'), path('texture'), path(features, stageAs: 'features/?')
    path regions, stageAs: 'regions/?'

    output:
    tuple val(batch), path('scores'), emit: scores
    path 'maps', emit: maps
    path 'mapped.json', emit: mapped
    path 'extremes.h5', emit: extremes
    path 'results/**', emit: results, optional: true

    script:
    """
    histoprog map-regions - --threads ${task.cpus}
    add-results maps maps
    """

    stub:
    """
    mkdir scores maps
    touch mapped.json extremes.h5
    """
}
