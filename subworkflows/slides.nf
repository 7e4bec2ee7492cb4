// From slides, or embeddings made elsewhere, to checked measurements of their tiles.

include { QC } from '../modules/qc'
include { TILE } from '../modules/tile'
include { WEIGHTS } from '../modules/weights'
include { EMBED } from '../modules/embed'
include { IMPORT_FEATURES } from '../modules/import_features'
include { NUCLEI } from '../modules/nuclei'
include { SAMPLE } from '../modules/sample'
include { ZOOM } from '../modules/zoom'
include { TALLY } from '../modules/tally'
include { readJson } from './files'
include { cohortJob ; jobsOf ; batchesOf ; sourcesOf ; orNothing ; allOf } from './jobs'
include { bySlide ; everyFile } from './outdir'

// Only now is it known whom QC and the reviewer exclude, so the later jobs are told.
def leavingOut(job, keys) {
    return keys ? "${job[0..-2]},\"left_out\":${groovy.json.JsonOutput.toJson(keys.sort(false))}}".toString() : job
}

def allLeavingOut(jobs, keys) {
    return jobs.collectEntries { stage, job -> [stage, leavingOut(job, keys)] }
}

// The plan, less those specimens, and less the folds and atlases that have no tile to learn from.
def feasible(plan, tally) {
    def unusable = tally.unusable.toSet()
    def unembedded = tally.unembedded.toSet()
    def folds = plan.folds.findAll { fold -> !unusable.containsAll(fold.training) }.collect { fold ->
        def own = unusable.intersect(fold.training.toSet()).toList()
        def jobs = fold.jobs.findAll { stage, _job -> stage != 'atlas' || !unembedded.containsAll(fold.training) }
        def told = jobs.collectEntries { stage, job -> [stage, leavingOut(job, stage in ['score', 'attend'] ? tally.unusable : own)] }
        fold + [jobs: told, networks: fold.networks.collect { job -> leavingOut(job, own) }]
    }
    def batches = plan.batches.collect { batch ->
        batch + [jobs: allLeavingOut(batch.jobs, batch.keys.findAll { key -> unusable.contains(key) })]
    }
    def refits = plan.refits.collect { job -> leavingOut(job, tally.unusable) }
    return plan + [folds: folds, batches: batches, refits: refits, jobs: allLeavingOut(plan.jobs, tally.unusable)]
}

def usableFiles(names, tally) {
    def unusable = tally.unusable.toSet()
    return names.findAll { name -> !unusable.contains(name.takeBefore('.')) }
}

def pieces(folder, plan) {
    return folder.listFiles().findAll { path -> path.isDirectory() }.collectEntries { path -> everyFile(path, "zoom/${plan.file_names[path.name]}.pieces/".toString()) }
}

workflow SLIDES {
    take:
    plan

    main:
    WEIGHTS(cohortJob(plan, 'weights'), plan.map { planned -> planned.weights })

    // No slide is read until the weights are at hand, so that their absence is the only error.
    batches = batchesOf(WEIGHTS.out.count().combine(plan).map { _fetched, planned -> planned })
    sources = sourcesOf(batches)

    QC(jobsOf(batches, 'qc').join(sources))
    TILE(jobsOf(batches, 'tile').join(QC.out))
    EMBED(jobsOf(batches, 'embed').join(sources).join(TILE.out.tiles).join(TILE.out.statuses), WEIGHTS.out.first())
    IMPORT_FEATURES(jobsOf(batches, 'import-features').join(sources))
    NUCLEI(jobsOf(batches, 'nuclei').join(sources).join(QC.out))

    ZOOM(jobsOf(batches, 'zoom').join(sources).join(QC.out))

    features = EMBED.out.features.mix(IMPORT_FEATURES.out.features)
    SAMPLE(jobsOf(batches, 'sample').join(features))

    onlyTiled = batches.filter { batch -> !batch.jobs.containsKey('embed') }.map { batch -> [batch.id] }
    statuses = EMBED.out.statuses.mix(IMPORT_FEATURES.out.statuses, onlyTiled.join(TILE.out.statuses))
    TALLY(cohortJob(plan, 'tally'), allOf(statuses), SAMPLE.out.toList(), NUCLEI.out.counts.toList())
    counted = TALLY.out.tally.map { written -> readJson(written) }

    emit:
    ready = plan.combine(counted).flatMap { planned, counts -> counts.problems ? [] : [feasible(planned, counts)] }
    measured = orNothing(QC.out, batches, ['qc']).join(orNothing(NUCLEI.out.features, batches, ['nuclei'])).join(orNothing(features, batches, ['embed', 'import-features']))
    pictures = EMBED.out.features.join(QC.out).join(EMBED.out.crops)
    samples = SAMPLE.out.toList()
    patches = orNothing(NUCLEI.out.patches, batches, ['nuclei'])
    tally = counted
    tallyFile = TALLY.out.tally
    parts = TALLY.out.tally.mix(TILE.out.overlays, ZOOM.out)
    results = TALLY.out.table.map { table -> ['slides.csv': table] }.mix(
        TILE.out.overlays.combine(plan).map { folder, planned -> bySlide(folder, folder.list(), 'qc/', planned) },
        ZOOM.out.combine(plan).map { folder, planned -> pieces(folder, planned) },
        EMBED.out.features.combine(plan).combine(counted).map { _batch, folder, planned, counts -> bySlide(folder, usableFiles(folder.list(), counts), 'features/', planned) },
        IMPORT_FEATURES.out.placed.combine(plan).combine(counted).map { folder, placed, planned, counts -> bySlide(folder, usableFiles(placed.readLines(), counts), 'features/', planned) },
    )
}
