// Check that the cluster review is of the final atlas.
process MATCH {
    input:
    stdin
    path 'atlas.h5'

    output:
    path 'misfits.txt'

    script:
    """
    histoprog match - --atlas atlas.h5
    """

    stub:
    """
    touch misfits.txt
    """
}
