// Summarise a batch's tiles as each arm sees them, for every fold at once.
process SUMMARISE_TILES {
    tag "${batch}"

    input:
    tuple val(batch), stdin, path(features, stageAs: 'features/?'), path('nuclei'), path('scores')
    path atlases, stageAs: 'atlases/?.h5'
    path regions, stageAs: 'regions/?'

    output:
    path 'summary.h5'

    script:
    """
    histoprog summarise-tiles -
    """

    stub:
    """
    touch summary.h5
    """
}
