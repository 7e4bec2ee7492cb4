// What the user gives: finding the files, and making them safe to stage and to hash.
// Any path may be in an object store.

def readJson(path) {
    // The other JSON parser's maps are filled lazily, which threads cannot share.
    return new groovy.json.JsonSlurperClassic().parseText(path.getText('UTF-8'))
}

// Null for a parameter without a value, which the plan reports.
def fileParameter(value) {
    return value && value != true ? file(value.toString(), glob: false) : null
}

// A bucket takes `..` as part of a name. A disk resolves it itself, and only it knows the links.
def beside(sheet, written) {
    def path = written.contains('://') || written.startsWith('/') ? file(written, glob: false) : sheet.resolveSibling(written)
    return isLocal(path) ? path : path.normalize()
}

def isLocal(path) {
    return path.scheme == 'file'
}

def real(path) {
    return isLocal(path) ? path.toRealPath() : path
}

// A kill leaves the old file or the new one, never a part.
def writeWhole(path, bytes) {
    def draft = path.resolveSibling(".${path.name}.partial")
    path.parent.mkdirs()
    draft.bytes = bytes
    draft.moveTo(path)
    return path
}

// Make a hard link, if the file system can.
def linked(link, source) {
    try {
        java.nio.file.Files.createLink(link, source)
        return true
    }
    catch (Exception _notLinkable) {
        return false
    }
}

// Nextflow hashes a file's path and time. This one keeps both for as long as the bytes and the salt stay.
def snapshot(bytes, suffix, salt) {
    def path = workflow.workDir.resolve("inputs/${(bytes.sha256() + salt).md5()}${suffix}")
    return path.exists() ? path : writeWhole(path, bytes)
}

// Nextflow lets the shell see some characters of a staged file's real path, so that `s[1].svs`
// would read `s1.svs`. Such a file is staged by way of a hard link, or else a copy.
def stageable(path) {
    def source = real(path)
    if (!"${path.name} ${source}".find(/[$*?\[\]{}\\\p{Cntrl}]/)) {
        return path
    }
    def name = "${source.toUriString()} ${source.size()} ${source.lastModified()}".toString().md5()
    def alias = workflow.workDir.resolve("inputs/${name}${path.name.find(/\.\w+$/) ?: ''}")
    if (!alias.exists()) {
        alias.parent.mkdirs()
        if (!linked(alias, source)) {
            source.copyTo(alias.resolveSibling("${name}.partial")).moveTo(alias)
        }
    }
    return alias
}

// Some slides are several files. Each is a declared input, so that it is staged and hashed.
// This is where a MIRAX slide keeps its pixels; null for any other file.
def dataFolder(slide) {
    return slide.extension.equalsIgnoreCase('mrxs') ? slide.resolveSibling(slide.baseName) : null
}

def filesIn(folder) {
    return folder.list().findAll { name -> !name.startsWith('.') }.sort().collect { name -> folder.resolve(name) }.findAll { path -> path.isFile() }
}

// Archives often name a DICOM file by a number or a UID, with no suffix.
def isDicom(path) {
    if (path.name ==~ /.*\.\p{Alpha}\w*/) {
        return path.extension.toLowerCase() in ['dcm', 'dicom']
    }
    return path.withInputStream { stream -> new String(stream.readNBytes(132), 'ISO-8859-1').drop(128) == 'DICM' }
}

// By their names as seen from the slide.
def companionsOf(slide, dicomByFolder) {
    def folder = dataFolder(slide)
    if (folder) {
        return filesIn(folder).collectEntries { path -> [folder.name + '/' + path.name, path] }
    }
    def siblings = []
    if (slide.extension.toLowerCase() in ['vms', 'vmu']) {
        def named = slide.getText('UTF-8').readLines().collect { line -> line.split('=', 2).last().trim() }
        siblings = slide.parent.list().findAll { name -> name in named }.sort().collect { name -> slide.resolveSibling(name) }
    }
    else if (isDicom(slide)) {
        // Only their headers tell one series from another, so the task gets them all.
        siblings = dicomByFolder.computeIfAbsent(slide.parent) { parent -> filesIn(parent).findAll { path -> isDicom(path) } }
    }
    return siblings.collectEntries { path -> [path.name, path] }
}

// The batch's own files, then any companions, then the layout by which a task puts them together again.
def withCompanions(paths) {
    def files = [] + paths
    def numbers = [:]
    paths.eachWithIndex { path, index -> numbers[path] = index + 1 }
    def layout = [:]
    def dicomByFolder = [:]
    paths.eachWithIndex { slide, index ->
        def companions = companionsOf(slide, dicomByFolder)
        companions.values().findAll { path -> !numbers.containsKey(path) }.each { path ->
            files.add(path)
            numbers[path] = files.size()
        }
        if (companions) {
            layout[index + 1] = [name: slide.name, files: (companions + [(slide.name): slide]).collectEntries { name, path -> [name, numbers[path]] }]
        }
    }
    def last = layout ? [snapshot(groovy.json.JsonOutput.toJson(layout).getBytes('UTF-8'), '.layout.json', '')] : []
    return files.collect { path -> stageable(path) } + last
}

def localWeights(option = 'weights') {
    def folder = fileParameter(params[option])
    return folder != null ? ['config.json', 'model.safetensors'].collect { name -> folder.resolve(name) } : []
}

// What comes back from an earlier run: a frozen model or an atlas, and the review tables.
// By the names under which the plan looks for them. It says what is missing.
def givenFiles() {
    def reviews = [qc_review: fileParameter(params.qc_review), cluster_review: fileParameter(params.cluster_review)]
    return (frozenFiles() + reviews).findAll { _name, path -> path?.isFile() }
}

def frozenFiles() {
    def root = fileParameter(params.model ?: params.atlas)
    if (!root?.exists()) {
        return [:]
    }
    if (root.isFile()) {
        return params.model ? [:] : ['atlas.h5': root, 'model.json': root.resolveSibling('model.json')]
    }
    def folders = ['arms', 'regions'].findAll { name -> root.resolve(name).isDirectory() }
    def inside = folders.collectMany { folder -> root.resolve(folder).list().collect { name -> folder + '/' + name } }
    def names = ['model.json', 'atlas.h5'] + (params.model ? inside : [])
    return names.sort().collectEntries { name -> [name, root.resolve(name)] }
}

// Nextflow does not notice edits inside a folder, so tasks get a copy that is named by its content.
def givenFolder() {
    def files = givenFiles()
    if (!files) {
        return []
    }
    def digest = files.collect { name, path -> "${name} ${path.bytes.sha256()}" }.join('\n').md5()
    def folder = workflow.workDir.resolve("inputs/${digest}")
    files.findAll { name, _path -> !folder.resolve(name).exists() }.each { name, path -> writeWhole(folder.resolve(name), path.bytes) }
    return folder
}
