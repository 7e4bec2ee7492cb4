// Each fold learns its phenotypes and its relevant regions. Each batch then meets all folds at once.

include { ATLAS } from '../modules/atlas'
include { REGIONS } from '../modules/regions'
include { MAPS } from '../modules/maps'
include { PROFILE } from '../modules/profile'
include { jobsOf ; batchesOf ; foldsOf ; sourcesOf ; orNothing ; allOf ; finalFold } from './jobs'
include { bySlide } from './outdir'

workflow DISCOVERY {
    take:
    plan
    measured // [batch, masks, nuclei, features]
    samples
    patches

    main:
    batches = batchesOf(plan)
    folds = foldsOf(plan)
    tiles = measured.map { batch, _masks, nuclei, features -> [batch, features, nuclei] }

    ATLAS(jobsOf(folds, 'atlas'), samples)
    REGIONS(jobsOf(folds, 'regions'), patches)
    MAPS(jobsOf(batches, 'maps').join(sourcesOf(batches)).join(measured), allOf(REGIONS.out))
    PROFILE(jobsOf(batches, 'profile').join(tiles).join(orNothing(MAPS.out.scores, batches, ['maps'])), allOf(ATLAS.out), allOf(REGIONS.out))

    emit:
    atlases = ATLAS.out
    regions = REGIONS.out
    profiles = PROFILE.out.collect()
    mapped = MAPS.out.counts.toList()
    parts = REGIONS.out.map { _fold, folder -> folder }.mix(finalFold(ATLAS.out), MAPS.out.maps, MAPS.out.counts, MAPS.out.extremes)
    results = finalFold(ATLAS.out).map { atlas -> ['atlas/atlas.h5': atlas] }.mix(
        MAPS.out.maps.combine(plan).map { folder, planned -> bySlide(folder, folder.list(), 'maps/', planned) }
    )
}
