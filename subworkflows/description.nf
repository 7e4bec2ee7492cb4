// Tables and pictures of the final clusters, the relevant regions and their cells. No score depends on them.

include { DESCRIBE_CLUSTERS } from '../modules/describe_clusters'
include { MAP_CLUSTERS } from '../modules/map_clusters'
include { COMPARE_REGIONS } from '../modules/compare_regions'
include { COMPARE_CELLS } from '../modules/compare_cells'
include { jobOf ; jobsOf ; allOf } from './tasks'

workflow DESCRIPTION {
    take:
    study

    main:
    plan = study.replanning.plan
    measured = study.slides
    tissue = study.tissue

    DESCRIBE_CLUSTERS(jobOf(plan, 'describe-clusters'), tissue.atlas, tissue.summaries, measured.samples)
    MAP_CLUSTERS(jobsOf(plan, 'map-clusters', [measured.features, measured.masks, measured.crops, measured.whole]), tissue.atlas)
    COMPARE_REGIONS(jobOf(plan, 'compare-regions'), allOf(tissue.atlases), allOf(tissue.regions), tissue.summaries, tissue.mapped)
    COMPARE_CELLS(jobOf(plan, 'compare-cells'), measured.cells, allOf(measured.masks), allOf(tissue.nuclei), allOf(tissue.scores), allOf(tissue.regions))

    emit:
    parts = DESCRIBE_CLUSTERS.out.clusters.mix(
        DESCRIBE_CLUSTERS.out.effects,
        DESCRIBE_CLUSTERS.out.umap,
        MAP_CLUSTERS.out.maps,
        MAP_CLUSTERS.out.gallery,
        MAP_CLUSTERS.out.assignments,
        COMPARE_REGIONS.out.comparison,
        COMPARE_CELLS.out.comparison,
    )
    results = DESCRIBE_CLUSTERS.out.results.mix(MAP_CLUSTERS.out.results, COMPARE_REGIONS.out.results, COMPARE_CELLS.out.results)
}
