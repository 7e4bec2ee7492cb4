// Write the report, publish each result as it comes, and close with the findings.

include { REPORT } from '../modules/report'
include { cohortJob } from './jobs'
include { outdir ; publish ; everyFile } from './outdir'

def conclude(tally, summary) {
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
    results

    main:
    REPORT(cohortJob(plan, 'report'), parts.collect())

    REPORT.out.page
        .map { page -> ['report.html': page] }
        .mix(results, REPORT.out.figures.map { folder -> everyFile(folder, 'figures/') })
        .map { sources -> publish(sources) }
        .sum()
        .combine(tally)
        .combine(REPORT.out.summary)
        .map { _files, counts, summary -> conclude(counts, summary) }
        .view()
}
