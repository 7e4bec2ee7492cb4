// Some slides are several files. Each is a declared input, so that it is staged and hashed.

include { snapshot ; stageable } from './files'

// Where a MIRAX slide keeps its pixels; null for any other file.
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
