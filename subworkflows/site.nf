// Fit the run to its site: this machine's GPUs, and whatever config the site or the user gave.

include { isLocal } from './inputs'
include { outputOf } from './software'

def quoted(word) {
    return "'" + word.toString().replace("'", "'\\''") + "'"
}

// The directives for all processes, and those of each withLabel and withName.
def scopes() {
    def all = workflow.session.config.process
    return ['': all] + all.findAll { key, _value -> key.startsWith('withLabel:') || key.startsWith('withName:') }
}

def scopesOfLabel(label) {
    return scopes().findAll { key, _scope -> key.startsWith('withLabel:') && label ==~ key.substring('withLabel:'.size()).trim() }.values()
}

def runsHere() {
    def usual = workflow.session.config.executor
    def executors = scopes().values()*.executor
    return (executors + [executors.first() ?: (usual instanceof Map ? usual.name : usual)]).every { name -> !name || name == 'local' }
}

// Those of this machine that tasks may use, if they run here. histoprog/devices.py looks in the same way.
def localGpus() {
    def said = runsHere() ? outputOf(['nvidia-smi', '-L']).text : ''
    def listed = said.findAll(/(?m)^GPU (\d+):/) { _line, index -> index } ?: (said.contains('version mismatch') ? ['0'] : [])
    def visible = System.getenv('CUDA_VISIBLE_DEVICES')
    return listed && visible != null ? visible.tokenize(', ') - ['-1', 'NoDevFiles'] : listed
}

// Only a task that runs here, outside a container, can have a GPU that nobody asked for.
def device() {
    def wanted = params.device ?: 'auto'
    return wanted == 'auto' && (workflow.containerEngine || !runsHere()) ? 'cpu' : wanted
}

// A retry gets a new work folder, so checkpoints lie outside it.
def checkpoints() {
    return workflow.workDir.resolve('checkpoints')
}

def checkpointsOption() {
    return checkpoints().scheme in ['file', 's3', 'gs'] ? "--checkpoints ${quoted(checkpoints().toUriString())}" : ''
}

def setExt(scope, values) {
    scope.ext = (scope.ext ?: [:]) + values
}

// Without a scheduler, nothing else keeps every task from taking the first GPU.
def shareOut(gpus, scope) {
    def locks = java.nio.file.Files.createTempDirectory('histoprog-gpus')
    workflow.onComplete { locks.deleteDir() }
    setExt(scope, [local_gpus: gpus.size(), take_gpu: 'source ' + ([projectDir.resolve('bin/take-gpu'), locks] + gpus).collect { word -> quoted(word) }.join(' ')])
    scope.putIfAbsent('maxForks', gpus.size())
}

def placeGpuTasks(scope) {
    def gpus = localGpus()
    if (device() == 'cuda') {
        // nf-core's configs know these tasks by that label.
        scopesOfLabel('process_gpu').toList().reverse().each { site ->
            setExt(scope, (site.ext ?: [:]) + scope.ext)
            site.each { name, value -> scope.putIfAbsent(name, value) }
        }
    }
    if (device() != 'cpu' && gpus) {
        shareOut(gpus, scope)
    }
    if (device() == 'cpu') {
        // They would hold a GPU and leave it idle.
        def placed = scopesOfLabel('gpu').collectMany { site -> ['queue', 'clusterOptions', 'containerOptions'].collect { name -> site.remove(name) } }
        scopesOfLabel('gpu').each { site -> site.remove('accelerator') }
        if (params.device != 'cpu' && (gpus || placed.any())) {
            log.warn('Networks will run on CPUs. In a container or on a cluster, tasks get a GPU only with -profile gpu.')
        }
    }
}

def equipContainers(engine, scope) {
    def isDockerLike = engine in ['docker', 'podman']
    def gpu = [docker: '--gpus all', podman: '--device nvidia.com/gpu=all'][engine] ?: '--nv'
    setExt(scope, [pass_gpu: device() == 'cuda' ? gpu : null, mount_checkpoints: "${isDockerLike ? '-v' : '-B'} ${quoted("${checkpoints()}:${checkpoints()}")}".toString()])
    checkpoints().mkdirs()
    // A site's envWhitelist replaces ours. Neither way puts a value into a file or a command line.
    def unlisted = ['CUDA_VISIBLE_DEVICES', 'HF_TOKEN'].findAll { name -> !workflow.session.config[engine].envWhitelist.toString().contains(name) }
    def options = isDockerLike ? unlisted.collect { name -> "-e ${name}" }.join(' ') : "--env-file <(env | grep -E '^(${unlisted.join('|')})=')"
    setExt(scopes()[''], [pass_variables: unlisted ? options.toString() : null])
}

// It must come before the first process, which is when Nextflow reads their config.
def fitToSite() {
    def gpuScope = scopes()['withLabel:gpu']
    placeGpuTasks(gpuScope)
    if (!isLocal(workflow.workDir)) {
        // The local executor cannot use a work folder in a bucket.
        scopesOfLabel('online').findAll { scope -> scope.executor == 'local' }.each { scope -> scope.remove('executor') }
        // Checkpoints are sent to it by a client that does not look for its region.
        def region = workflow.session.config.aws?.region
        workflow.session.config.env.putAll(region ? [AWS_REGION: region] : [:])
    }
    else if (workflow.containerEngine in ['docker', 'podman', 'apptainer', 'singularity']) {
        equipContainers(workflow.containerEngine, gpuScope)
    }
    // See conf/site.config.
    def joined = scopes()['withName:.+'].keySet()
    scopes().findAll { key, _scope -> key != 'withName:.+' }.each { _key, scope ->
        setExt(scope, joined.findAll { name -> scope.containsKey(name) }.collectEntries { name -> ['own_' + name, scope.remove(name)] })
    }
}
