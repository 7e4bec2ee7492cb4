// Fit in each fold, score with what was fitted, and only then meet the held-out outcomes.

include { REGRESSION } from '../modules/regression'
include { TRAIN_MIL } from '../modules/train_mil'
include { SCORE_MIL } from '../modules/score_mil'
include { PERMUTATION_TEST } from '../modules/permutation_test'
include { EVALUATE } from '../modules/evaluate'
include { jobOf ; jobsOf ; taggedJobsOf ; givenFor ; allOf } from './tasks'

workflow MODELS {
    take:
    study

    main:
    plan = study.replanning.plan
    tissue = study.tissue

    frozen = plan.flatMap { written -> params.model ? written.folds.collect { fold -> [fold, written.inputs.given] } : [] }
    REGRESSION(jobsOf(plan, 'regression', [tissue.atlases, tissue.regions, frozen]), tissue.summaries)
    PERMUTATION_TEST(taggedJobsOf(plan, 'permutation-test'), allOf(tissue.atlases), tissue.summaries)

    TRAIN_MIL(taggedJobsOf(plan, 'train-mil'), allOf(tissue.features))
    networks = TRAIN_MIL.out.model.mix(givenFor(plan, 'train-mil', '')).groupTuple()
    SCORE_MIL(jobsOf(plan, 'score-mil', [networks]), allOf(tissue.features), allOf(study.slides.masks))

    EVALUATE(jobOf(plan, 'evaluate'), REGRESSION.out.predictions.mix(TRAIN_MIL.out.predictions, SCORE_MIL.out.predictions).toList(), PERMUTATION_TEST.out.toList())

    emit:
    parts = EVALUATE.out.evaluation.mix(SCORE_MIL.out.attention, SCORE_MIL.out.heatmaps)
    results = EVALUATE.out.results.mix(REGRESSION.out.results, TRAIN_MIL.out.results, SCORE_MIL.out.results)
}
