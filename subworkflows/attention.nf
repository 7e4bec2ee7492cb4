// The attention arms, which alone read every embedding.

include { TRAIN } from '../modules/train'
include { ATTEND } from '../modules/attend'
include { HEATMAPS } from '../modules/heatmaps'
include { jobsOf ; batchesOf ; foldsOf ; givenFor } from './jobs'
include { everyFile ; bySlide } from './outdir'

workflow ATTENTION {
    take:
    plan
    measured // [batch, masks, nuclei, features]

    main:
    folds = foldsOf(plan)
    features = measured.map { _batch, _masks, _nuclei, folder -> folder }.collect()
    slides = measured.map { batch, masks, _nuclei, folder -> [batch, folder, masks] }

    TRAIN(folds.flatMap { fold -> fold.networks.collect { job -> [fold.id, job] } }, features)
    ATTEND(jobsOf(folds, 'attend').join(TRAIN.out.mix(givenFor(plan, 'train', '')).groupTuple()), features)
    HEATMAPS(jobsOf(batchesOf(plan), 'heatmaps').join(slides), ATTEND.out.attention.collect())

    emit:
    predictions = ATTEND.out.predictions
    parts = HEATMAPS.out.mix(ATTEND.out.attention)
    results = TRAIN.out.filter { fold, _folder -> fold == 'final' }.map { _fold, folder -> everyFile(folder, 'model/') }.mix(
        ATTEND.out.attention.mix(HEATMAPS.out).combine(plan).map { folder, planned -> bySlide(folder, folder.list(), 'attention/', planned) }
    )
}
