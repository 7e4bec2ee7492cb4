// Write the report from whichever parts the study has.
process REPORT {
    input:
    stdin
    path parts, stageAs: 'parts/?/*'

    output:
    path 'summary.txt', emit: summary
    path 'results/**', emit: results, optional: true

    script:
    """
    histoprog report -
    add-results report.html report.html
    add-results figures figures
    add-results pages .
    """

    stub:
    """
    touch summary.txt
    """
}
