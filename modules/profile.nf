// Summarise a batch's tiles as each arm sees them, for every fold at once.
process PROFILE {
    tag "${batch}"

    input:
    tuple val(batch), stdin, path('features'), path('nuclei'), path('scores')
    path atlases, stageAs: 'atlases/?.h5'
    path regions, stageAs: 'regions/?'

    output:
    path 'profile.h5'

    script:
    """
    histoprog profile - --features features --nuclei nuclei --scores scores --atlases atlases --regions regions
    """

    stub:
    """
    touch profile.h5
    """
}
