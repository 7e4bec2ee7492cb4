// Find a whole array's cores, and fit its map to them.
process FIND_CORES {
    tag "${key}"

    input:
    tuple val(key), stdin, path(slides, stageAs: 'slides/?/*')

    output:
    tuple val(key), path('array'), emit: array
    path 'results/**', emit: results, optional: true

    script:
    """
    histoprog find-cores -
    add-results array/cores.csv arrays/${key}.cores.csv
    add-results array/overlay.jpg arrays/${key}.overlay.jpg
    """

    stub:
    // The rest of a stub run cannot be planned without the cores.
    """
    histoprog find-cores -
    """
}
