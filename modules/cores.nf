// Find a whole array's cores, and fit its map to them.
process CORES {
    tag "${array}"

    input:
    tuple val(array), stdin, path(slides, stageAs: 'slides/?/*')

    output:
    tuple val(array), path('array')

    script:
    """
    histoprog cores - --slides slides
    """

    stub:
    // The rest of a stub run cannot be planned without the cores.
    """
    histoprog cores - --slides slides
    """
}
