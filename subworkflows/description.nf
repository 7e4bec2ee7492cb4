// Tables and pictures of the final clusters and of the relevant regions. No score depends on them.

include { CENSUS } from '../modules/census'
include { ILLUSTRATE } from '../modules/illustrate'
include { EXPORT } from '../modules/export'
include { UMAP } from '../modules/umap'
include { EFFECTS } from '../modules/effects'
include { CONTRAST } from '../modules/contrast'
include { cohortJob ; jobsOf ; batchesOf ; allOf ; finalFold } from './jobs'
include { everyFile ; bySlide } from './outdir'

workflow DESCRIPTION {
    take:
    plan
    pictures // [batch, features, masks, crops]
    measured // [batch, masks, nuclei, features]
    samples
    atlases
    regions
    profiles
    mapped

    main:
    atlas = finalFold(atlases)

    CENSUS(cohortJob(plan, 'census'), atlas, profiles)
    ILLUSTRATE(jobsOf(batchesOf(plan), 'illustrate').join(pictures), atlas)
    EXPORT(jobsOf(batchesOf(plan), 'export').join(measured.map { batch, _masks, _nuclei, features -> [batch, features] }), atlas)
    UMAP(cohortJob(plan, 'umap'), atlas, samples)
    EFFECTS(cohortJob(plan, 'effects'), atlas, profiles)
    CONTRAST(cohortJob(plan, 'contrast'), allOf(atlases), allOf(regions), profiles, mapped)

    emit:
    parts = CENSUS.out.census.mix(ILLUSTRATE.out.maps, ILLUSTRATE.out.gallery, ILLUSTRATE.out.assignments, UMAP.out, EFFECTS.out.effects, CONTRAST.out.contrast)
    results = CENSUS.out.tables.map { folder -> everyFile(folder, 'atlas/') }.mix(
        ILLUSTRATE.out.maps.combine(plan).map { folder, planned -> bySlide(folder, folder.list(), 'atlas/maps/', planned) },
        EXPORT.out.combine(plan).map { folder, planned -> bySlide(folder, folder.list(), 'atlas/tiles/', planned) },
        EFFECTS.out.table.map { table -> ['atlas/effects.csv': table] },
        CONTRAST.out.tables.map { folder -> everyFile(folder, 'regions/') },
    )
}
