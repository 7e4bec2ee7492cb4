// Count the cells of each tile, and compare those of hot and cold regions, patient by patient.
process COMPARE_CELLS {
    input:
    stdin
    path cells, stageAs: 'cells/?'
    path masks, stageAs: 'masks/?'
    path nuclei, stageAs: 'nuclei/?'
    path scores, stageAs: 'scores/?'
    path regions, stageAs: 'regions/?'

    output:
    path 'cells.json', emit: comparison
    path 'results/**', emit: results, optional: true

    script:
    """
    histoprog compare-cells -
    add-results tables cells
    """

    stub:
    """
    touch cells.json
    """
}
