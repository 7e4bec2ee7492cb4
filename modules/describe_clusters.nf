// Tabulate the final clusters and each patient's mix of them, estimate their effects, and lay out a UMAP.
// An atlas that was given has no task of its own to publish it.
process DESCRIBE_CLUSTERS {
    input:
    stdin
    path 'atlas.h5'
    path summaries, stageAs: 'summaries/?.h5'
    path samples, stageAs: 'samples/?.h5'

    output:
    path 'clusters.json', emit: clusters
    path 'effects.json', emit: effects, optional: true
    path 'umap.json', emit: umap, optional: true
    path 'results/**', emit: results, optional: true

    script:
    """
    histoprog describe-clusters -
    add-results tables atlas
    ${params.atlas || params.model ? 'add-results atlas.h5 atlas/atlas.h5' : ''}
    """

    stub:
    """
    touch clusters.json effects.json umap.json
    """
}
