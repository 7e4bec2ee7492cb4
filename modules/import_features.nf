// Check a batch of embeddings that were made elsewhere.
process IMPORT_FEATURES {
    tag "${batch}"

    input:
    tuple val(batch), stdin, path(sources, stageAs: 'files/?/*'), path('masks')

    output:
    tuple val(batch), path('features'), emit: features
    tuple val(batch), path('statuses'), emit: statuses
    tuple val(batch), path('crops'), emit: crops
    tuple path('features'), path('placed.txt'), emit: placed

    script:
    """
    histoprog import-features - --files files --masks masks
    """

    stub:
    """
    mkdir features statuses crops
    touch placed.txt
    """
}
