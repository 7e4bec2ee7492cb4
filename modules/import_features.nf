// Check a batch of embeddings that were made elsewhere. Copies with coordinates and a scale are results.
process IMPORT_FEATURES {
    tag "${batch}"

    input:
    tuple val(batch), stdin, path(slides, stageAs: 'slides/?/*'), path('masks')

    output:
    tuple val(batch), path('features'), emit: features
    tuple val(batch), path('statuses'), emit: statuses
    tuple val(batch), path('crops'), emit: crops
    path 'results/**', emit: results, optional: true

    script:
    """
    histoprog import-features -
    for name in \$(cat placed.txt); do add-results features/\$name features/\$name; done
    """

    stub:
    """
    mkdir features statuses crops
    """
}
