// The software that tasks run in: an image, or the package installed on this machine.

include { fileParameter ; isLocal } from './inputs'

def outputOf(command) {
    def started = ['sh', '-c', '"$@" 2>&1', 'sh'].plus(command*.toString()).execute()
    def text = started.inputStream.getText('UTF-8').trim()
    return [text: text, ok: started.waitFor() == 0]
}

def sifFile(option, name) {
    def path = fileParameter(name)
    return path.exists()
        ? [identity: "${path.size()} ${path.lastModified()}"]
        : [problem: "--${option} is ${name}, but there is no file at ${path}. Build it with `make image sif`."]
}

// Pulled here, so that a wrong name is one error and not one for each task.
def engineImage(option, engine, name) {
    def inspect = [engine, 'image', 'inspect', '--format', '{{.Id}}', name]
    def pulled = outputOf(inspect).ok ? [ok: true] : outputOf([engine, 'pull', '--quiet', name])
    return pulled.ok
        ? [identity: outputOf(inspect).text.find(/\p{XDigit}{64}/) ?: name]
        : [problem: "--${option} is ${name}, which ${engine} neither has nor can pull. Build it with `make image`. ${pulled.text}"]
}

def image(option) {
    def name = params[option].toString()
    if (workflow.containerEngine in ['docker', 'podman'] && isLocal(workflow.workDir)) {
        return engineImage(option, workflow.containerEngine, name)
    }
    return !name.contains('://') && name.find(/^[.\/]|\.(sif|img)$/) ? sifFile(option, name) : [identity: name]
}

// Either a `problem`, or an `identity` that changes whenever the software does.
def software() {
    def engine = workflow.containerEngine
    def given = ['container', 'gpu_container'].findAll { option -> params[option] && params[option] != true }
    if (!engine && isLocal(workflow.workDir)) {
        return given
            ? [problem: "--${given[0]} is ${params[given[0]]}, but no profile runs it. Add -profile docker, podman, apptainer or singularity."]
            : [identity: outputOf(['sh', '-c', 'PATH="$PATH:$0" histoprog --version', projectDir.resolve('bin')]).text]
    }
    if (!given.contains('container')) {
        return [problem: "--container is missing. Name the image that ${engine ?: 'the cloud'} is to run; `make image` builds it."]
    }
    // The plan runs in the first. GPU tasks check for themselves that theirs holds the same software.
    def images = given.take(params.device == 'cuda' ? 2 : 1).collect { option -> image(option) }
    return images.find { found -> found.problem } ?: images.first()
}

// Planning is cached on these digests, and refuses an installed package that differs from them.
def sourceDigests() {
    def clone = projectDir.resolve('python/histoprog')
    def root = clone.exists() ? clone : projectDir.parent
    def digests = new TreeMap()
    root.eachFileRecurse { path ->
        if (path.extension in ['py', 'html', 'css', 'js']) {
            digests[root.relativize(path).toString()] = java.security.MessageDigest.getInstance('SHA-256').digest(path.bytes).encodeHex().toString()
        }
    }
    return digests
}
