// Learn which tissue is relevant in one fold. Its job holds no held-out outcome.
process LEARN_REGIONS {
    tag "${fold}"
    label 'gpu'
    label 'large'

    input:
    tuple val(fold), stdin
    path patches, stageAs: 'patches/?'
    path texture, stageAs: 'texture/?'
    path features, stageAs: 'features/?'

    output:
    tuple val(fold), path('regions')

    script:
    """
    histoprog learn-regions -
    """

    stub:
    """
    mkdir regions
    """
}
