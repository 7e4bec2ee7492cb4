// Account for every slide, and say whether the study can go on.
process TALLY {
    input:
    stdin
    path statuses, stageAs: 'statuses/?'
    path samples, stageAs: 'samples/?.h5'

    output:
    path 'tally.json', emit: tally
    path 'slides.csv', emit: table

    script:
    """
    histoprog tally - --statuses statuses --samples samples
    """

    stub:
    """
    echo '{"unusable": [], "problems": []}' > tally.json
    touch slides.csv
    """
}
