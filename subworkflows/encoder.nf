// The plan chooses the default encoder by the hardware. This lets it choose the same one again.

include { readJson ; writeWhole } from './inputs'
include { outdir ; unfinished } from './results'
include { device ; localGpus } from './site'

// A killed run leaves no results to tell its encoder, but -resume keeps its session.
def sessionRecord() {
    return workflow.workDir.resolve("inputs/${workflow.sessionId}.encoder")
}

def isNamed() {
    return ['encoder', 'weights', 'pretrain', 'model', 'atlas'].any { name -> params.containsKey(name) && params[name] }
}

def hardware() {
    return [device(), localGpus().isEmpty()]
}

// Those of the study in the results folder and of the run that is resumed, for a run that names none.
// A study that stopped after QC has embedded nothing.
def earlierEncoders() {
    def records = [outdir(), unfinished()].collect { folder -> folder.resolve('pipeline_info/parameters.json') }
    def names = records.findAll { path -> path.exists() }.collect { path -> readJson(path) }.findAll { stored -> stored.until != 'qc' }*.encoder
    def resumed = sessionRecord().exists() ? readJson(sessionRecord()) : [:]
    // Where nothing has changed, the same request gives the same choice, and its plan is cached.
    def unchanged = resumed.hardware == hardware() && names.every { name -> name == resumed.encoder }
    return isNamed() ? [] : unchanged ? resumed.earlier : (names + [resumed.encoder]).findAll().unique()
}

// Say and store the plan's choice, and return the inputs that bind the later plans to it.
def keepEncoder(plan, inputs) {
    def request = new groovy.json.JsonSlurperClassic().parseText(inputs.request)
    if (!isNamed() && !inputs.arrays) {
        def record = [encoder: plan.parameters.encoder, earlier: request.earlier_encoders, hardware: hardware()]
        writeWhole(sessionRecord(), groovy.json.JsonOutput.toJson(record).bytes)
    }
    if (!plan.about_encoder) {
        return inputs
    }
    log.info(plan.about_encoder)
    return inputs + [request: groovy.json.JsonOutput.toJson(request + [earlier_encoders: [plan.parameters.encoder]])]
}
