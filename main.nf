include { PLANNING ; usage } from './subworkflows/planning'
include { SLIDES } from './subworkflows/slides'
include { DISCOVERY } from './subworkflows/discovery'
include { DESCRIPTION } from './subworkflows/description'
include { ATTENTION } from './subworkflows/attention'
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
        attended = ATTENTION(slides.ready, slides.measured)
        models = MODELS(slides.ready, slides.parts.filter { part -> part.name == 'tally.json' }, learned.atlases, learned.regions, learned.profiles, attended.predictions)
        described = DESCRIPTION(slides.ready, slides.pictures, slides.samples, learned.atlases, learned.regions, learned.profiles, learned.mapped)
        RESULTS(
            plan,
            slides.tally,
            slides.parts.mix(learned.parts, attended.parts, models.parts, described.parts),
            slides.results.mix(learned.results, attended.results, models.results, described.results),
        )
    }
}
