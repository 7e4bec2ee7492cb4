// After Nextflow itself is killed, versions before 24.10.4 run an unfinished task again in its old
// folder, among stale links and perhaps beside the old job. Recorded as aborted, it gets a new one.
// Only Nextflow's internals can record that. `histoprog run` fetches 24.10.0, as Maven has no later.

include { isLocal } from './files'

def retireInterruptedTasks() {
    if (!workflow.resume || !isLocal(workflow.workDir) || nextflow.version.matches('>=24.10.4')) {
        return null
    }
    def cache = workflow.session.cache
    def groups = workflow.workDir.listFiles().findAll { group -> group.name ==~ /\p{XDigit}{2}/ }
    groups.collectMany { group -> group.listFiles().findAll { folder -> folder.name ==~ /\p{XDigit}{30}/ } }.each { folder ->
        def hash = com.google.common.hash.HashCode.fromString(folder.parent.name + folder.name)
        if (!cache.store.getEntry(hash)) {
            def record = new nextflow.trace.TraceRecord([status: 'ABORTED', workdir: folder.toString()])
            cache.store.putEntry(hash, nextflow.util.KryoHelper.serialize([record.serialize(), null, 1]))
        }
    }
}
