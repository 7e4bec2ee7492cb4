// Account for every slide, and say whether the study can go on.
process TALLY {
    input:
    stdin
    path statuses, stageAs: 'statuses/?'
    path samples, stageAs: 'samples/?.h5'
    path counts, stageAs: 'nuclei/?.json'

    output:
    path 'tally.json', emit: tally
    path 'slides.csv', emit: table

    script:
    """
    histoprog tally - --statuses statuses --samples samples --nuclei nuclei
    """

    stub:
    """
    echo '{"unusable": [], "unembedded": [], "problems": []}' > tally.json
    touch slides.csv
    """
}
