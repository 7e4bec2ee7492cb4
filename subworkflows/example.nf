// The cohort of `-profile test`, which checks an installation without any data.
process EXAMPLE {
    input:
    val simulator

    output:
    path 'cohort'

    script:
    """
    histoprog simulate cohort --patients 24 --size-mm 1.6 --effect 1.5
    """
}
