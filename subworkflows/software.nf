// The software that tasks run in: an image, or the package installed on this machine.

include { fileParameter ; isLocal } from './inputs'

def outputOf(command) {
    def started = ['sh', '-c', '"$@" 2>&1', 'sh'].plus(command*.toString()).execute()
    def text = started.inputStream.getText('UTF-8').trim()
    return [text: text, ok: started.waitFor() == 0]
}

def sifFile(name) {
    def path = fileParameter(name)
    return path.exists()
        ? [identity: "${path.size()} ${path.lastModified()}"]
        : [problem: "--container is ${name}, but there is no file at ${path}. Build it with `make image sif`."]
}

// Pulled here, so that a wrong name is one error and not one for each task.
def engineImage(engine, name) {
    def inspect = [engine, 'image', 'inspect', '--format', '{{.Id}}', name]
    def pulled = outputOf(inspect).ok ? [ok: true] : outputOf([engine, 'pull', '--quiet', name])
    return pulled.ok
        ? [identity: outputOf(inspect).text.find(/\p{XDigit}{64}/) ?: name]
        : [problem: "--container is ${name}, which ${engine} neither has nor can pull. Build it with `make image`. ${pulled.text}"]
}

// Either a `problem`, or an `identity` that changes whenever the software does.
def software() {
    def engine = workflow.containerEngine
    def name = params.container && params.container != true ? params.container.toString() : null
    def inCloud = !isLocal(workflow.workDir)
    if (!engine && !inCloud) {
        return name
            ? [problem: "--container is ${name}, but no profile runs it. Add -profile docker, podman, apptainer or singularity."]
            : [identity: outputOf(['sh', '-c', 'PATH="$PATH:$0" histoprog --version', projectDir.resolve('bin')]).text]
    }
    if (!name) {
        return [problem: "--container is missing. Name the image that ${engine ?: 'the cloud'} is to run; `make image` builds it."]
    }
    if (engine in ['docker', 'podman'] && !inCloud) {
        return engineImage(engine, name)
    }
    return !name.contains('://') && name.find(/^[.\/]|\.(sif|img)$/) ? sifFile(name) : [identity: name]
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
