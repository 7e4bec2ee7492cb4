// Write the frozen model's card.
process FREEZE {
    input:
    stdin
    path 'tally.json'

    output:
    path 'model.json'

    script:
    """
    histoprog freeze - --tally tally.json
    """

    stub:
    """
    touch model.json
    """
}
