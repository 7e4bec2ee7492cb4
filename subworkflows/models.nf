// Fit in each fold, apply the frozen models, and only then meet the held-out outcomes.

include { FIT } from '../modules/fit'
include { FREEZE } from '../modules/freeze'
include { SCORE } from '../modules/score'
include { REFIT } from '../modules/refit'
include { EVALUATE } from '../modules/evaluate'
include { cohortJob ; jobsOf ; foldsOf ; givenFor ; orNothing ; allOf ; finalFold } from './jobs'
include { everyFile } from './outdir'

workflow MODELS {
    take:
    plan
    tally
    atlases
    regions
    profiles
    attended

    main:
    folds = foldsOf(plan)

    FIT(jobsOf(folds, 'fit').join(orNothing(atlases, folds, ['atlas'])).join(orNothing(regions, folds, ['regions'])), profiles)
    FREEZE(cohortJob(plan, 'freeze'), tally)
    SCORE(jobsOf(folds, 'score').join(FIT.out.mix(givenFor(plan, 'fit', ''))), profiles)
    REFIT(plan.flatMap { planned -> planned.refits }, allOf(atlases), profiles)
    EVALUATE(cohortJob(plan, 'evaluate'), SCORE.out.mix(attended).collect(), REFIT.out.toList())

    emit:
    parts = EVALUATE.out.evaluation
    results = EVALUATE.out.tables.map { folder -> everyFile(folder, '') }.mix(
        finalFold(FIT.out).map { folder -> everyFile(folder, 'model/') },
        FREEZE.out.map { card -> ['model/model.json': card] },
    )
}
