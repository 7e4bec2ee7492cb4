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

def finalFold(byFold) {
    return byFold.filter { fold, _output -> fold == 'final' }.map { _fold, output -> output }.first()
}
