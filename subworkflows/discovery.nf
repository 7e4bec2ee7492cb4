// Each fold learns its relevant regions. Each batch then meets all folds at once.

include { REGIONS } from '../modules/regions'
include { MAPS } from '../modules/maps'
include { PROFILE } from '../modules/profile'
include { jobsOf ; batchesOf ; foldsOf ; sourcesOf ; givenFor ; orNothing ; allOf } from './jobs'
include { bySlide } from './outdir'

workflow DISCOVERY {
    take:
    plan
    measured // [batch, masks, nuclei, features]
    atlases
    patches

    main:
    batches = batchesOf(plan)
    folds = foldsOf(plan)
    tiles = measured.map { batch, _masks, nuclei, features -> [batch, features, nuclei] }

    REGIONS(jobsOf(folds, 'regions'), patches)
    regions = REGIONS.out.mix(givenFor(plan, 'regions', 'regions'))
    MAPS(jobsOf(batches, 'maps').join(sourcesOf(batches)).join(measured), allOf(regions))
    PROFILE(jobsOf(batches, 'profile').join(tiles).join(orNothing(MAPS.out.scores, batches, ['maps'])), allOf(atlases), allOf(regions))

    emit:
    regions
    profiles = PROFILE.out.collect()
    scores = MAPS.out.scores
    mapped = MAPS.out.counts.toList()
    parts = regions.map { _fold, folder -> folder }.mix(MAPS.out.maps, MAPS.out.counts, MAPS.out.extremes)
    results = MAPS.out.maps.combine(plan).map { folder, planned -> bySlide(folder, folder.list(), 'maps/', planned) }
}
