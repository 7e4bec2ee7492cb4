include { PLANNING ; usage } from './subworkflows/planning'
include { SLIDES } from './subworkflows/slides'
include { PHENOTYPES } from './subworkflows/phenotypes'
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
        found = PHENOTYPES(slides.ready, slides.samples, slides.measured, slides.patches)
        learned = DISCOVERY(slides.ready, found.clean, found.atlases, found.patches)
        attended = ATTENTION(slides.ready, found.clean)
        models = MODELS(slides.ready, slides.tallyFile, found.atlases, learned.regions, learned.profiles, attended.predictions)
        described = DESCRIPTION(slides.ready, slides.pictures, slides.measured, slides.samples, found.atlases, learned.regions, learned.profiles, learned.mapped)
        RESULTS(
            plan,
            slides.tally,
            slides.parts.mix(found.parts, learned.parts, attended.parts, models.parts, described.parts),
            slides.results.mix(found.results, learned.results, attended.results, models.results, described.results),
        )
    }
}
