// Write each of a batch's slides as AnnData.
process EXPORT {
    tag "${batch}"

    input:
    tuple val(batch), stdin, path('features')
    path 'atlas.h5'

    output:
    path 'anndata'

    script:
    """
    histoprog export - --atlas atlas.h5 --features features
    """

    stub:
    """
    mkdir anndata
    """
}
