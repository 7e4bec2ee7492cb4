// Embed the tiles that --max_tiles skipped, on a batch's slides that are in the report's viewer.
process EMBED_SHOWN {
    tag "${batch}"
    label 'threaded'
    label 'gpu'

    input:
    tuple val(batch), stdin, path(slides, stageAs: 'slides/?/*'), path('tiles'), path('sampled'), path('chosen.json')
    path 'weights'

    output:
    tuple val(batch), path('whole'), emit: whole, optional: true
    path 'results/**', emit: results, optional: true

    script:
    """
    histoprog embed-shown - --threads ${task.cpus}
    add-results whole features_shown
    """

    stub:
    """
    mkdir whole
    """
}
