// Account for every slide, and say whether the study can go on.
process SUMMARISE_QC {
    input:
    stdin
    path statuses, stageAs: 'statuses/?'
    path samples, stageAs: 'samples/?.h5'
    path counts, stageAs: 'counts/?.json'
    path vectors, stageAs: 'vectors/?.json'

    output:
    path 'qc_summary.json', emit: summary
    path 'results/**', emit: results, optional: true

    script:
    """
    histoprog summarise-qc -
    add-results slides.csv slides.csv
    """

    stub:
    // The last plan reads it, so it calls every specimen of the job usable.
    """
    keys=\$(grep -o '"key":"[^"]*"' | cut -d: -f2)
    each() { printf "%s: \$1\\n" \$keys | paste -s -d, -; }
    cat > qc_summary.json <<JSON
    {"statuses": {\$(each '{"status": "ok"}')}, "fingerprints": {\$(each '[]')},
     "nuclei_tiles": {}, "unusable": [], "unembedded": [], "origin": null, "problems": []}
    JSON
    """
}
