// Check all that the user gave, and stop with every mistake at once.

include { PLAN } from '../modules/plan'
include { readJson ; fileParameter ; besideSheet ; stageable } from './files'
include { givenFiles ; givenFolder } from './given'
include { clashes } from './outdir'

def usage() {
    def rows = readJson(projectDir.resolve('nextflow_schema.json'))['properties'].collect { name, entry ->
        def choices = entry['enum'] ? " (${entry['enum'].join(', ')})" : ''
        def preset = entry['default'] != null ? " [${entry['default']}]" : ''
        "  --${name.padRight(24)} ${entry.description}${choices}${preset}"
    }
    return "Usage: histoprog run --input samplesheet.csv --outdir results [-resume]\n\n${rows.join('\n')}"
}

// Planning is cached on these digests, and refuses an installed package that differs from them.
def sourceDigests() {
    def clone = projectDir.resolve('python/histoprog')
    def root = clone.exists() ? clone : projectDir.parent
    def digests = new TreeMap()
    root.eachFileRecurse { path ->
        if (path.extension in ['py', 'html', 'css']) {
            digests[root.relativize(path).toString()] = java.security.MessageDigest.getInstance('SHA-256').digest(path.bytes).encodeHex().toString()
        }
    }
    return digests
}

def request() {
    def given = params.findAll { name, _value -> name != 'help' }
    return groovy.json.JsonOutput.toJson([parameters: new TreeMap(given), source: sourceDigests()])
}

def stop(problems) {
    def shown = problems.take(200).collect { problem -> "  - ${problem}" }
    def rest = problems.size() > shown.size() ? ["  ... and ${problems.size() - shown.size()} more"] : []
    error((['The run cannot start:'] + shown + rest).join('\n'))
}

def table(name, value) {
    def path = value && value != true ? fileParameter(value) : null
    if (path && !path.isFile()) {
        stop(["--${name} is ${value}, but there is no file at ${path}."])
    }
    return path
}

def accept(plan, tables) {
    def absent = plan.mentions.findAll { mention -> !besideSheet(mention.path).isFile() }
    def problems = plan.problems + absent.collect { mention ->
        "${mention.where} is ${mention.path}, but there is no file at ${besideSheet(mention.path)}. Paths are relative to the samplesheet."
    }
    problems = problems ?: clashes(plan, tables + plan.mentions.collect { mention -> besideSheet(mention.path) })
    if (problems) {
        stop(problems)
    }
    plan.notes.each { note -> log.warn(note) }
    plan.batches.each { batch -> batch.files = batch.paths.collect { written -> stageable(besideSheet(written)) } }
    return plan
}

workflow PLANNING {
    main:
    def sheet = table('input', params.input)
    def clinical = table('clinical', params.clinical)
    def given = givenFolder()
    PLAN(request(), sheet ? stageable(sheet) : [], clinical ? stageable(clinical) : [], given)

    emit:
    PLAN.out.map { written -> accept(readJson(written), [sheet, clinical] - null + givenFiles().values()) + [given: given] }
}
