// What the user is shown of each whole array.

include { readJson } from './files'
include { outdir } from './outdir'

// By their names in the results folder.
def filesOf(name, folder) {
    return ['cores.csv', 'overlay.jpg'].findAll { file -> folder.resolve(file).exists() }.collectEntries { file -> ["arrays/${name}.${file}".toString(), folder.resolve(file)] }
}

// A stopped run publishes nothing, yet the user needs these. No earlier copy is touched, since it may have been corrected.
def misfits(name, folder) {
    def array = readJson(folder.resolve('array.json'))
    def problems = array.problems ? array.problems + array.notes : []
    def shown = (problems ? filesOf(name, folder) : [:]).collect { _name, source ->
        def copy = outdir().resolve("stopped/${name}.${source.bytes.sha256().take(8)}.${source.name}")
        copy.parent.mkdirs()
        copy.exists() ? copy : source.copyTo(copy)
    }
    return problems + (shown ? ["See ${shown*.toUriString().join(' and ')}."] : [])
}
