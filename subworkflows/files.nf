// Finding users' files, and making them safe to stage.

def readJson(path) {
    // The other JSON parser's maps are filled lazily, which threads cannot share.
    return new groovy.json.JsonSlurperClassic().parseText(path.getText('UTF-8'))
}

def fileParameter(value) {
    return file(value.toString(), glob: false)
}

def besideSheet(written) {
    return written.contains('://') ? file(written, glob: false) : fileParameter(params.input).resolveSibling(written)
}

// Nextflow lets the shell see some characters of a staged file's real path, so that `s[1].svs`
// would read `s1.svs`. Such a file is staged by way of a hard link, or else a copy.
def stageable(path) {
    def real = path.toUri().scheme == 'file' ? path.toRealPath() : path
    if (!"${path.name} ${real}".find(/[$*?\[\]{}\\\p{Cntrl}]/)) {
        return path
    }
    def name = "${real} ${real.size()} ${real.lastModified()}".toString().md5()
    def alias = workflow.workDir.resolve("inputs/${name}${path.name.find(/\.\w+$/) ?: ''}")
    if (!alias.exists()) {
        alias.parent.mkdirs()
        try {
            java.nio.file.Files.createLink(alias, real)
        }
        catch (Exception _notLinkable) {
            real.copyTo(alias.resolveSibling("${name}.partial")).moveTo(alias)
        }
    }
    return alias
}
