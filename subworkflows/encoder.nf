// The plan chooses the default encoder by the hardware. This lets it choose the same one again.

include { readJson ; writeWhole } from './inputs'
include { outdir ; unfinished } from './results'

// A killed run leaves no results to tell its encoder, but -resume keeps its session.
def sessionRecord() {
    return workflow.workDir.resolve("inputs/${workflow.sessionId}.encoder")
}

// Those of the study in the results folder and of the run that is resumed, for a run that names none.
// A study that stopped after QC has embedded nothing.
def earlierEncoders() {
    def records = [outdir(), unfinished()].collect { folder -> folder.resolve('pipeline_info/parameters.json') }
    def names = records.findAll { path -> path.exists() }.collect { path -> readJson(path) }.findAll { stored -> stored.until != 'qc' }*.encoder
    def named = ['encoder', 'weights', 'pretrain', 'model', 'atlas'].any { name -> params.containsKey(name) && params[name] }
    return named ? [] : (names + (sessionRecord().exists() ? [sessionRecord().text] : [])).unique()
}

// Say and store the plan's choice, and return the inputs that bind the later plans to it.
def keepEncoder(plan, inputs) {
    if (!plan.about_encoder) {
        return inputs
    }
    log.info(plan.about_encoder)
    writeWhole(sessionRecord(), plan.parameters.encoder.bytes)
    def request = new groovy.json.JsonSlurperClassic().parseText(inputs.request) + [earlier_encoders: [plan.parameters.encoder]]
    return inputs + [request: groovy.json.JsonOutput.toJson(request)]
}
