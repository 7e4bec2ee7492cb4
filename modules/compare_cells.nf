// Compare the cells of hot and cold regions, patient by patient.
process COMPARE_CELLS {
    input:
    stdin
    path counted, stageAs: 'counted/?'

    output:
    path 'cells.json', emit: comparison
    path 'tables', emit: tables

    script:
    """
    histoprog compare-cells - --counted counted
    """

    stub:
    """
    mkdir tables
    touch cells.json
    """
}
