// Fit in each fold, apply the frozen models, and only then meet the held-out outcomes.

include { FIT } from '../modules/fit'
include { SCORE } from '../modules/score'
include { REFIT } from '../modules/refit'
include { EFFECTS } from '../modules/effects'
include { EVALUATE } from '../modules/evaluate'
include { cohortJob ; jobsOf ; finalFold } from './jobs'
include { everyFile } from './outdir'

workflow MODELS {
    take:
    plan
    folds
    atlases
    profiles

    main:
    atlasOrNone = folds.filter { fold -> !fold.jobs.containsKey('atlas') }.map { fold -> [fold.id, []] }.mix(atlases)

    FIT(jobsOf(folds, 'fit').join(atlasOrNone), profiles)
    SCORE(jobsOf(folds, 'score').join(FIT.out), profiles)
    REFIT(plan.flatMap { planned -> planned.refits }, atlases.collect { _fold, atlas -> atlas }, profiles)
    EFFECTS(cohortJob(plan, 'effects'), finalFold(atlases), profiles)
    EVALUATE(cohortJob(plan, 'evaluate'), SCORE.out.collect(), REFIT.out.toList())

    emit:
    parts = EVALUATE.out.evaluation.mix(EFFECTS.out.effects)
    results = EVALUATE.out.tables.map { folder -> everyFile(folder, '') }.mix(
        EFFECTS.out.table.map { table -> ['atlas/effects.csv': table] },
        finalFold(FIT.out).map { folder -> everyFile(folder, 'model/') },
    )
}
