// Train one fold's weak labeller and region networks. Its job holds no held-out outcome.
process LEARN_REGIONS {
    tag "${fold}"
    label 'gpu'
    label 'large'

    input:
    tuple val(fold), stdin
    path patches, stageAs: 'patches/?'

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
