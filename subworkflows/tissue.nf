// Each fold learns its clusters and its relevant regions. Each batch then meets all folds at once.

include { ATLAS } from '../modules/atlas'
include { APPLY_REVIEW } from '../modules/apply_review'
include { LEARN_REGIONS } from '../modules/learn_regions'
include { MAP_REGIONS } from '../modules/map_regions'
include { SUMMARISE_TILES } from '../modules/summarise_tiles'
include { jobsOf ; latest ; givenFor ; allOf ; finalOf ; withLinked } from './tasks'

workflow TISSUE {
    take:
    study

    main:
    plan = study.replanning.plan
    measured = study.slides

    ATLAS(jobsOf(plan, 'atlas', []), measured.samples)
    atlases = ATLAS.out.atlas.mix(givenFor(plan, 'atlas', 'atlas.h5'))
    atlas = finalOf(atlases)

    // The artefacts that a reviewer saw among the final clusters leave every arm.
    APPLY_REVIEW(jobsOf(plan, 'apply-review', [measured.features, measured.nuclei, measured.patches, measured.texture]), atlas)
    APPLY_REVIEW.out.misfits.filter { misfits -> misfits.size() > 0 }.first().map { misfits -> error("The run cannot go on: ${misfits.getText('UTF-8')}") }
    features = latest(measured.features, withLinked(APPLY_REVIEW.out.features, measured.features))
    nuclei = latest(measured.nuclei, APPLY_REVIEW.out.nuclei)
    texture = latest(measured.texture, APPLY_REVIEW.out.texture)

    LEARN_REGIONS(jobsOf(plan, 'learn-regions', []), allOf(latest(measured.patches, APPLY_REVIEW.out.patches)), allOf(texture), allOf(features))
    regions = LEARN_REGIONS.out.mix(givenFor(plan, 'learn-regions', 'regions'))
    MAP_REGIONS(jobsOf(plan, 'map-regions', [measured.slides, measured.masks, nuclei, texture, features]), allOf(regions))
    SUMMARISE_TILES(jobsOf(plan, 'summarise-tiles', [features, nuclei, MAP_REGIONS.out.scores]), allOf(atlases), allOf(regions))

    emit:
    atlases
    atlas
    regions
    features
    nuclei
    scores = MAP_REGIONS.out.scores
    mapped = MAP_REGIONS.out.mapped.toList()
    summaries = SUMMARISE_TILES.out.mix(measured.vectors).toList()
    parts = atlas.mix(APPLY_REVIEW.out.artefacts, regions.map { _fold, folder -> folder }, MAP_REGIONS.out.maps, MAP_REGIONS.out.mapped, MAP_REGIONS.out.extremes)
    results = ATLAS.out.results.mix(MAP_REGIONS.out.results)
}
