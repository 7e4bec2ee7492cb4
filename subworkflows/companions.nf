// Some slides are several files. Each is a declared input, so that it is staged and hashed.

include { snapshot ; stageable } from './files'

// Where a MIRAX slide keeps its pixels; null for any other file.
def dataFolder(slide) {
    return slide.extension.equalsIgnoreCase('mrxs') ? slide.resolveSibling(slide.baseName) : null
}

def filesIn(folder) {
    return folder.list().findAll { name -> !name.startsWith('.') }.sort().collect { name -> folder.resolve(name) }.findAll { path -> path.isFile() }
}

def isDicom(path) {
    return path.extension.equalsIgnoreCase('dcm')
}

// By their names as seen from the slide. Only headers tell one DICOM series from another.
def companionsOf(slide) {
    def folder = dataFolder(slide)
    if (folder) {
        return filesIn(folder).collectEntries { path -> [folder.name + '/' + path.name, path] }
    }
    return isDicom(slide) ? filesIn(slide.parent).findAll { path -> isDicom(path) }.collectEntries { path -> [path.name, path] } : [:]
}

// The batch's own files, then any companions, then the layout by which a task puts them together again.
def withCompanions(paths) {
    def files = [] + paths
    def numbers = [:]
    paths.eachWithIndex { path, index -> numbers[path] = index + 1 }
    def layout = [:]
    paths.eachWithIndex { slide, index ->
        def companions = companionsOf(slide)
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
