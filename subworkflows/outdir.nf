// The results folder. A ledger names the files that the last run put there, so that the next can
// replace exactly those. `publishDir` would leave stale results, or delete a user's own files.

include { fileParameter ; isLocal ; real ; writeWhole } from './files'

def outdir() {
    return fileParameter(params.outdir)
}

def ledger() {
    return outdir().resolve('pipeline_info/published.txt')
}

// Tells whether a result was edited. Large arrays are not worth reading again.
def entryFor(name, path) {
    def stamp = path.size() > 20000000 ? path.size() : java.security.MessageDigest.getInstance('MD5').digest(path.bytes).encodeHex()
    return "${stamp} ${name}".toString()
}

def entries() {
    return ledger().exists() ? ledger().getText('UTF-8').readLines().toSet() : [].toSet()
}

// The names of the last run's results that are still as it wrote them.
def ours() {
    def listed = entries()
    return listed.collect { entry -> entry.split(' ', 2).last() }.toSet().findAll { name ->
        def path = outdir().resolve(name)
        path.normalize().startsWith(outdir().normalize()) && path.isFile() && listed.contains(entryFor(name, path))
    }
}

def inTheWay(names, replaceable) {
    return names.findAll { name -> !replaceable.contains(name) && outdir().resolve(name).exists() }.collect { name ->
        "${outdir().resolve(name)} is not as histoprog wrote it, and would be overwritten. Move it, or choose another --outdir."
    }
}

// What the run would destroy, as far as can be told before it starts.
def clashes(plan, inputs) {
    def replaceable = ours()
    def tables = ['slides', 'predictions', 'metrics', 'comparisons', 'controls'].collect { name -> name + '.csv' }
    def perSlide = plan.file_names.values().collectMany { name -> ['features/' + name + '.h5', 'qc/' + name + '.jpg', 'maps/' + name + '.geojson'] }
    def earlier = entries().collect { entry -> entry.split(' ', 2).last() }
    def doomed = replaceable.collect { name -> real(outdir().resolve(name)) }.toSet()
    def consumed = inputs.findAll { path -> doomed.contains(real(path)) }
    return inTheWay((['report.html'] + tables + perSlide + earlier).toSet().sort(), replaceable) + consumed.collect { path ->
        "${path} is an input, and also a result that this run would replace. Choose another --outdir."
    }
}

// Replace the last run's results by these files, given by the name that each is to have.
def publish(sources) {
    def replaceable = ours()
    def problems = inTheWay(sources.keySet(), replaceable)
    if (problems) {
        error(problems.join('\n'))
    }
    def fresh = sources.collect { name, source -> entryFor(name, source) }.sort()
    // Until the last file is copied, either run's version of one may be there.
    writeWhole(ledger(), (entries() + fresh).join('\n').getBytes('UTF-8'))
    remove(replaceable.collect { name -> outdir().resolve(name) })
    sources.each { name, source ->
        def target = outdir().resolve(name)
        if (target.exists()) {
            error("${target} is the name of two results on this file system. Use slide IDs that differ in more than letter case.")
        }
        target.parent.mkdirs()
        source.copyTo(target.resolveSibling('.histoprog.partial')).moveTo(target)
    }
    writeWhole(ledger(), fresh.join('\n').getBytes('UTF-8'))
}

def remove(paths) {
    paths.each { path -> path.delete() }
    // An object store has no folders to leave empty.
    paths
        .findAll { path -> isLocal(path) }
        .collectMany { path -> [path.parent, path.parent.parent] }
        .toSet()
        .findAll { folder -> folder && folder.startsWith(outdir()) && folder != outdir() }
        .sort { folder -> -folder.nameCount }
        .each { folder -> folder.list() ? null : folder.delete() }
}

def everyFile(folder, prefix) {
    def sources = [:]
    folder.eachFileRecurse { path -> path.isFile() && path.name != '.keep' ? sources.put(prefix + folder.relativize(path).toString(), path) : null }
    return sources
}

// Tasks name a specimen's files by its key; users see its slide ID.
def bySlide(folder, names, prefix, plan) {
    return names.findAll { name -> name != '.keep' }.collectEntries { name ->
        def source = folder.resolve(name)
        [prefix + plan.file_names[source.baseName] + '.' + source.extension, source]
    }
}
