// Count a batch's tiles by phenotype, in every fold's atlas at once.
process PROFILE {
    tag "${batch}"

    input:
    tuple val(batch), stdin, path('features')
    path atlases, stageAs: 'atlases/?.h5'

    output:
    path 'profile.h5'

    script:
    """
    histoprog profile - --features features --atlases atlases
    """

    stub:
    """
    touch profile.h5
    """
}
