// Compare the relevant regions of held-out patients with the rest.
process COMPARE_REGIONS {
    input:
    stdin
    path atlases, stageAs: 'atlases/?.h5'
    path regions, stageAs: 'regions/?'
    path summaries, stageAs: 'summaries/?.h5'
    path mapped, stageAs: 'mapped/?.json'

    output:
    path 'hot_and_cold.json', emit: comparison
    path 'results/**', emit: results, optional: true

    script:
    """
    histoprog compare-regions -
    add-results tables regions
    """

    stub:
    """
    touch hot_and_cold.json
    """
}
