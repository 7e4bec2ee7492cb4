// Write the report from whichever parts the study has.
process REPORT {
    input:
    stdin
    path parts, stageAs: 'parts/?/*'

    output:
    path 'report.html', emit: page
    path 'figures', emit: figures
    path 'pages', emit: pages
    path 'summary.txt', emit: summary

    script:
    """
    histoprog report - --parts parts
    """

    stub:
    """
    mkdir figures pages
    touch report.html summary.txt
    """
}
