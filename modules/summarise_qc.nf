// Account for every slide, and say whether the study can go on.
process SUMMARISE_QC {
    input:
    stdin
    path statuses, stageAs: 'statuses/?'
    path samples, stageAs: 'samples/?.h5'
    path counts, stageAs: 'counts/?.json'

    output:
    path 'qc_summary.json', emit: summary
    path 'results/**', emit: results, optional: true

    script:
    """
    histoprog summarise-qc -
    add-results slides.csv slides.csv
    """

    stub:
    // The last plan reads it.
    """
    echo '{"statuses": {}, "nuclei_tiles": {}, "unusable": [], "unembedded": [], "origin": null, "fingerprints": {}, "problems": []}' > qc_summary.json
    """
}
