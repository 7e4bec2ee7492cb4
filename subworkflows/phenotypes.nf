// An atlas for each fold, each slide's profile in all of them, and pictures of the final one.

include { ATLAS } from '../modules/atlas'
include { PROFILE } from '../modules/profile'
include { CENSUS } from '../modules/census'
include { ILLUSTRATE } from '../modules/illustrate'
include { UMAP } from '../modules/umap'
include { cohortJob ; jobsOf ; batchesOf ; finalFold } from './jobs'
include { everyFile ; bySlide } from './outdir'

workflow PHENOTYPES {
    take:
    plan
    folds
    features
    samples
    pictures

    main:
    batches = batchesOf(plan)

    ATLAS(jobsOf(folds, 'atlas'), samples)
    finalAtlas = finalFold(ATLAS.out)
    PROFILE(jobsOf(batches, 'profile').join(features), ATLAS.out.collect { _fold, atlas -> atlas })
    CENSUS(cohortJob(plan, 'census'), finalAtlas, PROFILE.out.collect())
    ILLUSTRATE(jobsOf(batches, 'illustrate').join(features).join(pictures), finalAtlas)
    UMAP(cohortJob(plan, 'umap'), finalAtlas, samples)

    emit:
    atlases = ATLAS.out
    profiles = PROFILE.out.collect()
    parts = CENSUS.out.census.mix(finalAtlas, UMAP.out, ILLUSTRATE.out.maps, ILLUSTRATE.out.gallery)
    results = CENSUS.out.tables.map { folder -> everyFile(folder, 'atlas/') }.mix(
        finalAtlas.map { atlas -> ['atlas/atlas.h5': atlas] },
        ILLUSTRATE.out.maps.combine(plan).map { folder, planned -> bySlide(folder, folder.list(), 'atlas/maps/', planned) },
    )
}
