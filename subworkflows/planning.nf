// Check all that the user gave, stop with every mistake at once, and have Python plan the tasks.

include { PLAN ; PLAN as PLAN_WITH_CORES ; PLAN as PLAN_AFTER_QC } from '../modules/plan'
include { FIND_CORES } from '../modules/find_cores'
include { earlierEncoders ; keepEncoder } from './encoder'
include { readJson ; fileParameter ; beside ; snapshot ; dataFolder ; withCompanions ; givenFiles ; givenFolder ; localWeights } from './inputs'
include { parameterGroups ; parametersForPlan } from './parameters'
include { outdir ; clashes ; startPublishing } from './results'
include { software ; sourceDigests } from './software'
include { jobsOf } from './tasks'

// The cohort of `-profile test`, which checks an installation without any data.
process EXAMPLE {
    input:
    val simulator

    output:
    path 'cohort'

    script:
    """
    histoprog simulate cohort --patients 24 --size-mm 1.6 --effect 1.5
    """
}

def usage() {
    def groups = parameterGroups().collect { group ->
        def rows = group['properties'].collect { name, entry ->
            "  --${name.padRight(24)} ${entry.description}" + (entry['enum'] ? " (${entry['enum'].join(', ')})" : '')
        }
        ([group.title] + rows).join('\n')
    }
    return (['Usage: nextflow run . --input samplesheet.csv --outdir results [-resume]'] + groups).join('\n\n')
}

def stopFor(problems) {
    if (problems) {
        def shown = problems.take(200).collect { problem -> "  - ${problem}" }
        def rest = problems.size() > shown.size() ? ["  ... and ${problems.size() - shown.size()} more"] : []
        error((['The run cannot start:'] + shown + rest).join('\n'))
    }
}

def table(name, value) {
    def path = fileParameter(value)
    stopFor(path == null || path.isFile() ? [] : ["--${name} is ${value}, but there is no file at ${path.toUriString()}."])
    return path
}

def missingWeights() {
    return ['weights', 'texture_weights'].collectMany { option ->
        def absent = localWeights(option).findAll { path -> !path.isFile() }
        absent ? ["--${option} is ${params[option]}, but that is no folder with ${absent*.name.join(' and ')}. Give the folder of the encoder's download."] : []
    }
}

def missingSources(mentions, sheet) {
    return mentions.collectMany { mention ->
        def path = beside(sheet, mention.path)
        def folder = dataFolder(path)
        if (!path.isFile()) {
            return ["${mention.where} is ${mention.path}, but there is no file at ${path.toUriString()}. Paths are relative to the samplesheet."]
        }
        folder != null && !folder.isDirectory()
            ? ["${mention.where} is ${mention.path}, but its folder of pixels, ${folder.toUriString()}/, is missing. Keep the two together."]
            : []
    }
}

def staged(inputs) {
    return [inputs.request, inputs.sheet, inputs.clinical, inputs.given, inputs.arrays, inputs.summary]
}

// The plan, with the files of its batches and the inputs that it was made from. Its task may be
// cached, or in a container, so only here can it be told whether the user's files are there.
def accept(written, inputs) {
    def plan = readJson(written)
    def sheet = inputs.original
    stopFor(plan.problems + missingSources(plan.mentions, sheet) + missingWeights())
    def used = [sheet, fileParameter(params.clinical)] - null + givenFiles().values() + plan.mentions.collect { mention -> beside(sheet, mention.path) }
    stopFor(clashes(plan, used))
    plan.notes.each { note -> log.warn(note) }
    (plan.arrays + plan.batches).each { batch ->
        batch.files = withCompanions(batch.paths.collect { path -> beside(sheet, path) })
        batch.sectionFiles = withCompanions(batch.sections.collect { path -> beside(sheet, path) })
    }
    startPublishing(plan.file_names, written)
    return plan + [inputs: keepEncoder(plan, inputs)]
}

// The user needs an array's table and picture to mend its map. No earlier copy is touched, since it may have been corrected.
def misfits(name, folder) {
    def array = readJson(folder.resolve('array.json'))
    def shown = ['cores.csv', 'overlay.jpg'].collect { file -> folder.resolve(file) }.findAll { source -> array.problems && source.exists() }.collect { source ->
        def copy = outdir().resolve("stopped/${name}.${source.bytes.sha256().take(8)}.${source.name}")
        copy.parent.mkdirs()
        copy.exists() ? copy : source.copyTo(copy)
    }
    return (array.problems ? array.problems + array.notes : []) + (shown ? ["See ${shown*.toUriString().join(' and ')}."] : [])
}

def withArrays(plan, found) {
    def arrays = new TreeMap(found.collectEntries { key, folder -> [plan.file_names[key], folder] })
    stopFor(arrays.collectMany { name, folder -> misfits(name, folder) })
    return plan.inputs + [arrays: arrays.values().toList()]
}

workflow PLANNING {
    main:
    def installed = software()
    stopFor([installed.problem] - null)
    def input = table('input', params.input)
    def clinical = table('clinical', params.clinical)
    def source = sourceDigests()
    def common = [
        request: groovy.json.JsonOutput.toJson([parameters: parametersForPlan(), source: source, earlier_encoders: earlierEncoders()]),
        clinical: clinical ? snapshot(clinical.bytes, '.csv', '') : [],
        given: givenFolder(),
        arrays: [],
        summary: [],
    ]

    sheets = !input && workflow.profile.tokenize(',').contains('test')
        ? EXAMPLE(source.findAll { name, _digest -> name.startsWith('simulate/') }.toString()).map { folder -> [original: folder.resolve('samplesheet.csv')] }
        : channel.value([original: input])
    // Jobs hold the versions of their libraries, so other software must plan again.
    asked = sheets.map { sheet -> common + sheet + [sheet: sheet.original ? snapshot(sheet.original.bytes, '.csv', installed.identity.toString()) : []] }
    first = PLAN(asked.map { inputs -> staged(inputs) }).combine(asked).map { written, inputs -> accept(written, inputs) }

    // Who is in the study is known only when every array has been fitted to its map.
    FIND_CORES(jobsOf(first, 'find-cores', [first.flatMap { written -> written.arrays.collect { array -> [array.id, array.files] } }]))
    cut = FIND_CORES.out.array.collect(flat: false).map { found -> [found] }.combine(first).map { found, written -> withArrays(written, found) }
    second = PLAN_WITH_CORES(cut.map { inputs -> staged(inputs) }).combine(cut).map { written, inputs -> accept(written, inputs) }

    emit:
    plan = first.filter { written -> !written.arrays }.mix(second).first()
    parts = FIND_CORES.out.array.map { _key, folder -> folder }
    results = FIND_CORES.out.results
}

// Only now is it known whom QC and the reviewer left out, and so which folds have anything to learn from.
workflow REPLANNING {
    take:
    study

    main:
    asked = study.planning.plan.combine(study.slides.summary).map { written, summary -> written.inputs + [summary: summary] }
    PLAN_AFTER_QC(asked.map { inputs -> staged(inputs) })

    emit:
    plan = PLAN_AFTER_QC.out.combine(asked).map { written, inputs -> readJson(written) + [inputs: inputs] }.map { written ->
        written.problems ? error("The run cannot go on: ${written.problems.join(' ')}") : written
    }
    parts = channel.empty()
    results = channel.empty()
}
