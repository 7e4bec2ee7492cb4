// The plan holds a job for each task that is to run. These pick out one stage's.

def cohortJob(plan, stage) {
    return plan.flatMap { planned -> planned.jobs.containsKey(stage) ? [planned.jobs[stage]] : [] }
}

// From a channel of batches or folds, to [id, job].
def jobsOf(items, stage) {
    return items.filter { item -> item.jobs.containsKey(stage) }.map { item -> [item.id, item.jobs[stage]] }
}

def batchesOf(plan) {
    return plan.flatMap { planned -> planned.batches }
}

def foldsOf(plan) {
    return plan.flatMap { planned -> planned.folds }
}

def sourcesOf(batches) {
    return batches.map { batch -> [batch.id, batch.files] }
}

// What `--model` or `--atlas` holds in place of a stage's output, as [fold, path].
def givenFor(plan, stage, name) {
    return plan.flatMap { planned ->
        planned.folds.findAll { fold -> stage in fold.given }.collect { fold -> [fold.id, planned.given.resolve(name)] }
    }
}

// Give an empty output to the batches or folds that run none of the stages, so that joins keep them.
def orNothing(outputs, items, stages) {
    return items.filter { item -> stages.disjoint(item.jobs.keySet() + (item.given ?: [])) }.map { item -> [item.id, []] }.mix(outputs)
}

def allOf(outputs) {
    return outputs.map { _id, output -> output }.toList()
}

def finalFold(byFold) {
    return byFold.filter { fold, _output -> fold == 'final' }.map { _fold, output -> output }.first()
}
