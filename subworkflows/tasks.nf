// From the plan to a process's inputs. The plan holds a job for each task that is to run, so a stage
// that the study does not need gets none. Channels by batch or by fold hold [id, path].

def planned(plan, stage) {
    return plan.flatMap { written ->
        // For conf/resources.config, which cannot see the plan. As a task's input, it would be hashed.
        written.needs[stage]?.findAll { _what, amount -> amount != null }?.each { what, amount ->
            System.setProperty("histoprog.${what}.${stage.toUpperCase().replace('-', '_')}", amount.toString())
        }
        written.tasks[stage] ?: []
    }
}

// Of a stage that has one task for the whole study.
def jobOf(plan, stage) {
    return planned(plan, stage).map { task -> task.job }
}

// Of a stage that has several tasks for one fold, or for the study: [id, tag, job].
def taggedJobsOf(plan, stage) {
    return planned(plan, stage).map { task -> [task.id, task.tag, task.job] }
}

// Of a stage that has a task for each batch or fold: [id, job, and its own item of each input].
// An input that no task made for it is not staged.
def jobsOf(plan, stage, inputs) {
    return inputs.inject(planned(plan, stage).map { task -> [task.id, task.job] }) { jobs, input ->
        jobs.join(input, remainder: true).filter { row -> row[1] != null }.map { row -> row.collect { item -> item == null ? [] : item } }
    }
}

// Each batch's item of `later` where it has one, and otherwise that of `earlier`.
def latest(earlier, later) {
    return earlier.join(later, remainder: true).map { id, first, second -> [id, second == null ? first : second] }
}

// What `--model` or `--atlas` holds in place of a stage's output, for every fold.
def givenFor(plan, stage, name) {
    return plan.flatMap { written -> stage in written.given ? written.folds.collect { fold -> [fold, written.inputs.given.resolve(name)] } : [] }
}

def asList(paths) {
    return (paths instanceof List) ? paths : [paths]
}

def allOf(byId) {
    return byId.flatMap { _id, paths -> asList(paths) }.toList()
}

// A folder of features may hold only links. Tasks find what they link to by its place after the folder.
def withLinked(folders, targets) {
    return folders.join(targets).map { id, folder, own -> [id, [folder] + asList(own)] }
}

def finalOf(byFold) {
    return byFold.filter { fold, _path -> fold == 'final' }.map { _fold, path -> path }.first()
}
