include { PLANNING ; usage } from './subworkflows/planning'
include { SLIDES } from './subworkflows/slides'
include { PHENOTYPES } from './subworkflows/phenotypes'
include { MODELS } from './subworkflows/models'
include { RESULTS } from './subworkflows/results'

workflow {
    if (params.help) {
        log.info(usage())
    }
    else {
        plan = PLANNING()
        slides = SLIDES(plan)
        phenotypes = PHENOTYPES(plan, slides.folds, slides.features, slides.samples, slides.pictures)
        models = MODELS(plan, slides.folds, phenotypes.atlases, phenotypes.profiles)
        RESULTS(
            plan,
            slides.tally,
            slides.parts.mix(phenotypes.parts, models.parts),
            slides.results.mix(phenotypes.results, models.results),
        )
    }
}
