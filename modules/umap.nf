// Lay out a sample of tiles in two dimensions.
process UMAP {
    input:
    stdin
    path 'atlas.h5'
    path samples, stageAs: 'samples/?.h5'

    output:
    path 'umap.json'

    script:
    """
    histoprog umap - --atlas atlas.h5 --samples samples
    """

    stub:
    """
    touch umap.json
    """
}
