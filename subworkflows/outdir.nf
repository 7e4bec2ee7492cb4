// The results folder. A ledger names the files that runs put there, so that the next run can
// remove exactly those. `publishDir` would leave stale results, or delete a user's own files.

include { fileParameter } from './files'

def outdir() {
    return fileParameter(params.outdir)
}

def ledger() {
    return outdir().resolve('pipeline_info/published.txt')
}

def published() {
    def names = ledger().exists() ? ledger().getText('UTF-8').readLines() : []
    return names.findAll { name -> name && outdir().resolve(name).normalize().startsWith(outdir().normalize()) }
}

def notOurs(name) {
    return "${outdir().resolve(name)} was not written by histoprog, and would be overwritten. Move it, or choose another --outdir."
}

// What a run would destroy: a user's file under one of our names, or an input among old results.
def clashes(plan, inputs) {
    def ours = published().toSet()
    def tables = ['slides', 'predictions', 'metrics', 'comparisons', 'controls'].collect { name -> name + '.csv' }
    def names = ['report.html'] + tables + plan.file_names.values().collect { name -> 'features/' + name + '.h5' }
    def doomed = ours.collect { name -> outdir().resolve(name) }.findAll { path -> path.exists() }.collect { path -> path.toRealPath() }.toSet()
    def foreign = names.findAll { name -> !ours.contains(name) && outdir().resolve(name).exists() }
    def consumed = inputs.findAll { path -> doomed.contains(path.toRealPath()) }
    return foreign.collect { name -> notOurs(name) } + consumed.collect { path -> "${path} is an input, and also a result that this run would replace. Choose another --outdir." }
}

def clearResults() {
    def paths = published().collect { name -> outdir().resolve(name) }
    paths.each { path -> java.nio.file.Files.deleteIfExists(path) }
    def folders = paths.collectMany { path -> [path.parent, path.parent.parent] }.toSet()
    folders
        .findAll { folder -> folder.startsWith(outdir()) && folder != outdir() }
        .sort { folder -> -folder.nameCount }
        .each { folder -> folder.isDirectory() && !folder.list() ? folder.delete() : null }
    ledger().parent.mkdirs()
    ledger().text = ''
}

// Copy files, given by the name that each gets in the results. One caller at a time.
def publish(sources) {
    def taken = sources.keySet().find { name -> outdir().resolve(name).exists() }
    if (taken) {
        error(notOurs(taken))
    }
    ledger().setText(ledger().getText('UTF-8') + sources.keySet().collect { name -> name + '\n' }.join(), 'UTF-8')
    sources.each { name, source ->
        def target = outdir().resolve(name)
        target.parent.mkdirs()
        source.copyTo(target.resolveSibling('.histoprog.partial')).moveTo(target)
    }
    return sources.size()
}

def everyFile(folder, prefix) {
    def sources = [:]
    folder.eachFileRecurse { path -> path.isFile() ? sources.put(prefix + folder.relativize(path).toString(), path) : null }
    return sources
}

// Tasks name a specimen's files by its key; users see its slide ID.
def bySlide(folder, names, prefix, plan) {
    return names.collectEntries { name ->
        def source = folder.resolve(name)
        [prefix + plan.file_names[source.baseName] + '.' + source.extension, source]
    }
}
