// Choose the tiles to embed of a batch's slides that have more than --max_tiles.
process CHOOSE_TILES {
    tag "${batch}"

    input:
    tuple val(batch), stdin, path('tiles')

    // Unlike an optional output, an empty one lets its batch go on without waiting for the others.
    output:
    tuple val(batch), path('chosen.json', arity: '0..*')

    script:
    """
    histoprog choose-tiles -
    """

    stub:
    """
    touch chosen.json
    """
}
