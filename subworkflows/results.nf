// The report, and the results folder.
//
// Tasks publish into unfinished/ as they end (see conf/results.config), so a run that fails or is
// killed cannot touch a finished study. When the run ends, what it made is renamed into the results
// folder. A manifest names the files that a run put there, so that the next sets aside or replaces
// exactly those.

include { REPORT } from '../modules/report'
include { readJson ; fileParameter ; isLocal ; linked ; real ; writeWhole ; localWeights } from './inputs'
include { takeLease } from './lease'
include { jobOf } from './tasks'

def outdir() {
    return file(params.outdir.toString(), glob: false)
}

def unfinished() {
    return outdir().resolve('unfinished')
}

def manifest(folder) {
    return folder.resolve('pipeline_info/published.txt')
}

// Every run has these, and no manifest lists them.
def records() {
    return ['parameters.json', 'versions.json', 'tables.json', 'trace.txt', 'timeline.html', 'published.txt'].collect { name -> 'pipeline_info/' + name }
}

def mark(folder) {
    return folder.resolve('UNFINISHED.txt')
}

def markUnfinished(folder) {
    writeWhole(mark(folder), 'The run that wrote this folder is still going, failed or was stopped, so some results are missing.\n'.bytes)
}

def isFinished(folder) {
    return manifest(folder).exists() && !mark(folder).exists()
}

// An edit to a hard link would reach the cache too, so tables and all else that people edit are copies.
def linkable() {
    return /.*\.(h5|safetensors|jpg|png)/
}

def isLarge(path) {
    return path.size() > 20000000
}

// Tells whether a result was edited. Large arrays are not worth reading again for that.
// A run asks four times, and by way of several links, so Java's properties remember the answer.
def stampOf(path) {
    def file = java.nio.file.Files.readAttributes(path, java.nio.file.attribute.BasicFileAttributes)
    def version = "histoprog.stamp.${isLocal(path) ? file.fileKey() : path.toUriString()} ${file.size()} ${file.lastModifiedTime()}".toString()
    if (!System.getProperty(version)) {
        System.setProperty(version, isLarge(path) ? path.size().toString() : path.bytes.md5())
    }
    return System.getProperty(version)
}

// The stamps of a folder's results, by name.
def listed(folder) {
    return manifest(folder).exists() ? manifest(folder).getText('UTF-8').readLines().collectEntries { line -> line.split(' ', 2).toList().reverse() } : [:]
}

def writeManifest(folder, stamps) {
    writeWhole(manifest(folder), stamps.collect { name, stamp -> "${stamp} ${name}" }.sort().join('\n').getBytes('UTF-8'))
}

// Those that are still as a run wrote them.
def ours(folder) {
    return listed(folder).findAll { name, stamp ->
        def path = folder.resolve(name)
        path.normalize().startsWith(folder.normalize()) && path.isFile() && stampOf(path) == stamp
    }
}

// Groovy's own minus compares every pair of entries.
def without(some, others) {
    return some.findAll { name, _value -> !others.containsKey(name) }
}

def inTheWay(folder, names, replaceable) {
    return (listed(folder).keySet() + names).sort().findAll { name -> !replaceable.containsKey(name) && folder.resolve(name).exists() }.collect { name ->
        "${folder.resolve(name)} is not as histoprog wrote it, and would be overwritten. Move it, or choose another --outdir."
    }
}

// An encoder that an earlier run trained, and that this one embeds with, belongs to both studies.
def isInherited(folder, name) {
    return name.startsWith('encoder/') && localWeights().any { path -> real(path).parent == real(folder.resolve(name)).parent }
}

// What the run would destroy, as far as can be told before it starts.
def clashes(plan, inputs) {
    def replaceable = ours(outdir())
    def doomed = replaceable.collect { name, _stamp -> real(outdir().resolve(name)) }.toSet()
    def side = real(outdir()).resolve(unfinished().name)
    def names = ['report.html'] + ['slides', 'predictions', 'metrics', 'comparisons', 'controls'].collect { name -> name + '.csv' }
    names += plan.file_names.values().collectMany { name -> ['features/' + name + '.h5', 'qc/' + name + '.jpg', 'maps/' + name + '.geojson'] }
    names += mark(unfinished()).exists() || manifest(outdir()).exists() ? [] : [unfinished().name]
    def twins = outdir().resolve('PIPELINE_INFO').exists() ? plan.file_names.values().groupBy { name -> name.toLowerCase() }.values().findAll { alike -> alike.size() > 1 } : []
    return inTheWay(outdir(), names, replaceable) + inTheWay(unfinished(), [], ours(unfinished())) +
        inputs.findAll { path -> doomed.contains(real(path)) || real(path).startsWith(side) }.collect { path -> "${path} is an input, and also a result that this run would replace. Choose another --outdir." } +
        twins.collect { alike -> "${alike.join(' and ')} name one file on this file system. Use slide IDs that differ in more than letter case." }
}

// The config cannot see the plan, and as a task's input it would be hashed. So it is told by Java's properties.
def startPublishing(fileNames, anyOutput) {
    if (!workflow.stubRun) {
        markUnfinished(unfinished())
        // From here on the folder's files change, and a kill may leave a part of one.
        manifest(unfinished()).delete()
        def probe = unfinished().resolve('.link')
        probe.delete()
        System.setProperty('histoprog.linked', linked(probe, anyOutput) ? linkable() : '')
        probe.delete()
        fileNames.each { key, name -> System.setProperty("histoprog.name.${key}", name) }
    }
}

// As conf/results.config names a task's result.
def nameOf(source) {
    return source.toString().split('/results/').last().replaceAll(/\b\p{XDigit}{16}\b/) { key -> System.getProperty("histoprog.name.${key}", key) }
}

def copyWhole(source, target) {
    target.parent.mkdirs()
    source.copyTo(target.resolveSibling('.histoprog.partial')).moveTo(target)
}

def move(names, from, to) {
    names.collect { name -> to.resolve(name).parent }.toSet().each { folder -> folder.mkdirs() }
    // In an object store, each is a copy.
    names.parallelStream().forEach { name -> from.resolve(name).moveTo(to.resolve(name)) }
    remove(from, names)
}

// With the folders that this leaves empty.
def remove(folder, names) {
    def paths = names.collect { name -> folder.resolve(name) }
    paths.each { path -> path.delete() }
    def parents = paths.findAll { path -> isLocal(path) }.collectMany { path -> [path.parent, path.parent.parent, path.parent.parent?.parent] }.toSet()
    parents.findAll { parent -> parent?.startsWith(folder) && parent != outdir() }.sort { parent -> -parent.nameCount }.each { parent -> parent.list() ? null : parent.delete() }
}

def nextEarlier() {
    def earlier = outdir().resolve('earlier')
    def numbers = (earlier.list() ?: []).findResults { name -> name.find(/^\d{1,9}/)?.toInteger() }
    def folder = earlier.resolve(((numbers.max() ?: 0) + 1).toString())
    markUnfinished(folder)
    return folder
}

// The results folder is left as it is until its twin is whole.
def setAside(names) {
    def twin = nextEarlier()
    (names + records()).findAll { name -> outdir().resolve(name).exists() }.each { name ->
        twin.resolve(name).parent.mkdirs()
        if (!(name ==~ linkable() && linked(twin.resolve(name), outdir().resolve(name)))) {
            outdir().resolve(name).copyTo(twin.resolve(name))
        }
    }
    if (isFinished(outdir())) {
        mark(twin).delete()
    }
    log.info("The earlier results of ${outdir().toUriString()} are now in ${twin.toUriString()}, whole.")
}

// Move the run's results from unfinished/ into the results folder, and leave that marked as unfinished.
// A finished study is set aside if any of it would change, and unfinished results if any would go without a successor.
def promote(stamps, old) {
    def changed = old.findAll { name, stamp ->
        def path = outdir().resolve(name)
        !isInherited(outdir(), name) && (stamps[name] != stamp || (isLarge(path) && java.nio.file.Files.mismatch(path, unfinished().resolve(name)) >= 0))
    }
    if (changed.any { name, _stamp -> isFinished(outdir()) || !stamps[name] }) {
        setAside(old.keySet())
    }
    def staying = without(old, changed)
    markUnfinished(outdir())
    remove(outdir(), changed.keySet())
    writeManifest(outdir(), staying + stamps)
    move(without(stamps, staying).keySet(), unfinished(), outdir())
    remove(unfinished(), stamps.keySet() + records())
}

// What else is in unfinished/ is of earlier runs. It may be all that is left of them, so it is never deleted.
def tidy(finished) {
    def left = []
    unfinished().eachFileRecurse { path -> path.isFile() && path != mark(unfinished()) ? left.add(unfinished().relativize(path).toString()) : null }
    def stale = left.findAll { name -> finished && !isInherited(unfinished(), name) }
    if (stale) {
        def folder = nextEarlier()
        move(stale, unfinished(), folder)
        log.info("What unfinished runs made, and this one did not, is now in ${folder.toUriString()}.")
    }
    if (stale.size() == left.size()) {
        remove(unfinished(), [mark(unfinished()).name])
    }
}

// Every slide with tissue is embedded, but only those that the study uses are results.
def unusedFeatures(run) {
    return (run.summary?.unusable ?: []).collectEntries { key -> ['features/' + run.plan.file_names[key] + '.h5', key] }
}

// Returns the folder that holds the run's results in the end.
def deliver(run, finished) {
    remove(unfinished(), unusedFeatures(run).keySet())
    def sources = without(run.made, unusedFeatures(run))
    def stamps = sources.collectEntries { name, source -> [name, stampOf(source)] }
    // Nextflow waits for its copies only if the run succeeds.
    sources.findAll { name, _source -> !finished && !(unfinished().resolve(name).exists() && stampOf(unfinished().resolve(name)) == stamps[name]) }
        .each { name, source -> copyWhole(source, unfinished().resolve(name)) }
    def old = ours(outdir())
    def free = (finished || !isFinished(outdir())) && !inTheWay(outdir(), stamps.keySet(), old)
    def folder = free ? outdir() : unfinished()
    free ? promote(stamps, old) : writeManifest(folder, stamps)
    // Results hold no outcomes, so whatever judges them again must find the tables, from any folder.
    def tables = [input: run.plan.inputs.original?.toUriString(), clinical: fileParameter(params.clinical)?.toUriString()]
    [parameters: run.plan.parameters, tables: tables, versions: run.plan.versions + [nextflow: nextflow.version.toString()]].each { name, values ->
        writeWhole(folder.resolve("pipeline_info/${name}.json"), groovy.json.JsonOutput.prettyPrint(groovy.json.JsonOutput.toJson(new TreeMap(values))).getBytes('UTF-8'))
    }
    if (free && finished) {
        mark(folder).delete()
    }
    return folder
}

// Nextflow finishes these two only after the last line of the pipeline, so a copy would be too early.
def linkTrace(folder) {
    def stem = "pipeline_info/runs/${String.format('%tF_%<tH%<tM%<tS', java.lang.management.ManagementFactory.runtimeMXBean.startTime)}_${ProcessHandle.current().pid()}"
    ['trace.txt', 'timeline.html'].each { name ->
        def own = outdir().resolve("${stem}.${name}")
        def link = folder.resolve("pipeline_info/${name}")
        link.delete()
        if (outdir().resolve("${stem}.trace.txt").exists()) {
            own.exists() ?: own.setText('')
            linked(link, own)
        }
    }
}

def endRun(run) {
    def folder = run.made && run.plan ? deliver(run, workflow.success && run.verdict != null) : null
    run.delivered = folder == outdir() && isFinished(folder)
    if (mark(unfinished()).exists()) {
        tidy(run.delivered)
    }
    if (run.delivered) {
        log.info("${run.verdict}\nReport: ${folder.resolve('report.html').toUriString()}")
    }
    else if (folder != null) {
        log.warn("The run did not finish. What it made is in ${folder.toUriString()}. Add -resume to go on from there.")
    }
    else if (workflow.stubRun && workflow.success) {
        log.info('A stub run publishes nothing.')
    }
    if (folder != outdir() && isFinished(outdir())) {
        log.info("The finished study in ${outdir().toUriString()} is as it was.")
    }
    if (folder != null || !manifest(outdir()).exists()) {
        linkTrace(folder ?: outdir())
    }
}

def failIfUndelivered(run) {
    if (workflow.success && run.made && !run.delivered) {
        log.error("The results could not all be moved from ${unfinished().toUriString()} into place. Mend the cause, which .nextflow.log gives, and add -resume.")
        System.exit(1)
    }
}

// Returns what is known of the run so far. A failure ends every channel, but leaves this.
def beginRun() {
    def release = takeLease(outdir())
    def run = new java.util.concurrent.ConcurrentHashMap([made: new java.util.concurrent.ConcurrentHashMap()])
    workflow.onComplete { endRun(run) }
    workflow.onComplete { release.call() }
    // Nextflow only logs an error in such a handler, and would call the run a success.
    workflow.onComplete { failIfUndelivered(run) }
    return run
}

// The last moment at which the run can still fail.
def conclude(run, verdict) {
    def problems = run.summary.problems ? [verdict] : inTheWay(outdir(), without(run.made, unusedFeatures(run)).keySet(), ours(outdir()))
    return problems ? error(problems.join('\n')) : run.put('verdict', verdict) ?: verdict
}

workflow RESULTS {
    take:
    study
    run

    main:
    REPORT(jobOf(study.replanning.plan, 'report'), study.values().inject(channel.empty()) { all, part -> all.mix(part.parts) }.collect())

    noted = study.values().inject(REPORT.out.results) { all, part -> all.mix(part.results) }.flatten().map { source -> run.made[nameOf(source)] = source }.mix(
        study.planning.plan.map { plan -> run.plan = plan },
        study.slides.summary.map { summary -> run.summary = readJson(summary) },
    )
    noted.count().combine(REPORT.out.summary).map { _count, summary -> conclude(run, summary.getText('UTF-8')) }
}
