// Embed the tiles of a batch of slides.
process EMBED {
    tag "${batch}"
    label 'threaded'
    label 'gpu'

    input:
    tuple val(batch), stdin, path(slides, stageAs: 'slides/?/*'), path('tiles'), path('tiled'), path('chosen.json')
    path 'weights'

    output:
    tuple val(batch), path('features'), emit: features
    tuple val(batch), path('statuses'), emit: statuses
    tuple val(batch), path('crops'), emit: crops
    path 'results/**', emit: results, optional: true

    script:
    """
    histoprog embed - --threads ${task.cpus}
    add-results features features
    """

    stub:
    """
    mkdir features statuses crops
    """
}
