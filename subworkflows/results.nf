// Write the report, and only then replace the last run's results, so that a failure loses none.

include { REPORT } from '../modules/report'
include { cohortJob } from './jobs'
include { outdir ; publish ; everyFile } from './outdir'

def conclude(plan, tally, summary, sources) {
    if (workflow.stubRun) {
        return "A stub run publishes nothing."
    }
    publish(sources)
    [parameters: plan.parameters, versions: plan.versions + [nextflow: nextflow.version.toString()]].each { name, values ->
        outdir().resolve("pipeline_info/${name}.json").text = groovy.json.JsonOutput.prettyPrint(groovy.json.JsonOutput.toJson(new TreeMap(values)))
    }
    def closing = "${summary.getText('UTF-8')}\nReport: ${outdir().resolve('report.html')}"
    if (tally.problems) {
        error(closing)
    }
    return closing
}

workflow RESULTS {
    take:
    plan
    tally
    parts
    results // maps from a name in the results folder to a file

    main:
    REPORT(cohortJob(plan, 'report'), parts.collect())

    everything = results
        .mix(REPORT.out.page.map { page -> ['report.html': page] }, REPORT.out.figures.map { folder -> everyFile(folder, 'figures/') })
        .mix(REPORT.out.pages.map { folder -> everyFile(folder, '') })
        .toList()
        .map { maps -> maps.collectEntries { sources -> sources } }

    plan.combine(tally)
        .combine(REPORT.out.summary)
        .combine(everything)
        .map { planned, counts, summary, sources -> conclude(planned, counts, summary, sources) }
        .view()
}
