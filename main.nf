include { slipsOfTyping } from './subworkflows/parameters'
include { fitToSite } from './subworkflows/site'
include { PLANNING ; REPLANNING ; stopFor ; usage } from './subworkflows/planning'
include { SLIDES } from './subworkflows/slides'
include { TISSUE } from './subworkflows/tissue'
include { MODELS } from './subworkflows/models'
include { DESCRIPTION } from './subworkflows/description'
include { RESULTS ; beginRun } from './subworkflows/results'

// Each part of the study may use whatever the earlier ones emit. Its `parts` go into the report,
// and its `results` into the results folder.
workflow {
    if (params.help) {
        log.info(usage())
    }
    else {
        stopFor(slipsOfTyping(args))
        fitToSite()
        def run = beginRun()
        def study = [:]
        study.planning = PLANNING()             // check what the user gave, and plan the work on slides
        study.slides = SLIDES(study)            // QC, tiles, embeddings, nuclei and stained sections
        study.replanning = REPLANNING(study)    // plan the rest, for the slides that can be used
        study.tissue = TISSUE(study)            // each fold's clusters and relevant regions
        study.models = MODELS(study)            // fit each fold's arms, score, and evaluate
        study.description = DESCRIPTION(study)  // tables and pictures of clusters, regions and cells
        RESULTS(study, run)                     // the report, and the finished results folder
    }
}
