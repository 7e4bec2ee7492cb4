include { PLANNING ; usage } from './subworkflows/planning'
include { SLIDES } from './subworkflows/slides'
include { DISCOVERY } from './subworkflows/discovery'
include { DESCRIPTION } from './subworkflows/description'
include { MODELS } from './subworkflows/models'
include { RESULTS } from './subworkflows/results'

workflow {
    if (params.help) {
        log.info(usage())
    }
    else {
        plan = PLANNING()
        slides = SLIDES(plan)
        learned = DISCOVERY(slides.ready, slides.measured, slides.samples, slides.patches)
        models = MODELS(slides.ready, learned.atlases, learned.regions, learned.profiles)
        described = DESCRIPTION(slides.ready, slides.pictures, slides.samples, learned.atlases, learned.regions, learned.profiles, learned.mapped)
        RESULTS(
            plan,
            slides.tally,
            slides.parts.mix(learned.parts, models.parts, described.parts),
            slides.results.mix(learned.results, models.results, described.results),
        )
    }
}
