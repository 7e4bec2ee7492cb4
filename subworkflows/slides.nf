// From slides, or embeddings made elsewhere, to checked embeddings.

include { QC } from '../modules/qc'
include { TILE } from '../modules/tile'
include { WEIGHTS } from '../modules/weights'
include { EMBED } from '../modules/embed'
include { IMPORT_FEATURES } from '../modules/import_features'
include { SAMPLE } from '../modules/sample'
include { TALLY } from '../modules/tally'
include { readJson } from './files'
include { cohortJob ; jobsOf ; batchesOf } from './jobs'
include { bySlide } from './outdir'

def foldsWithTiles(plan, tally) {
    def unusable = tally.unusable.toSet()
    return tally.problems ? [] : plan.folds.findAll { fold -> !unusable.containsAll(fold.training) }
}

workflow SLIDES {
    take:
    plan

    main:
    batches = batchesOf(plan)
    sources = batches.map { batch -> [batch.id, batch.files] }

    QC(jobsOf(batches, 'qc').join(sources))
    TILE(jobsOf(batches, 'tile').join(QC.out))
    WEIGHTS(cohortJob(plan, 'weights'))
    EMBED(jobsOf(batches, 'embed').join(sources).join(TILE.out.tiles).join(TILE.out.statuses), WEIGHTS.out.first())
    IMPORT_FEATURES(jobsOf(batches, 'import-features').join(sources))

    embeddings = EMBED.out.features.mix(IMPORT_FEATURES.out.features)
    SAMPLE(jobsOf(batches, 'sample').join(embeddings))

    unembedded = batches.filter { batch -> !batch.jobs.containsKey('embed') }.map { batch -> [batch.id] }
    statuses = EMBED.out.statuses.mix(IMPORT_FEATURES.out.statuses, unembedded.join(TILE.out.statuses))
    TALLY(cohortJob(plan, 'tally'), statuses.map { _batch, folder -> folder }.toList(), SAMPLE.out.toList())
    counted = TALLY.out.tally.map { written -> readJson(written) }

    emit:
    folds = plan.combine(counted).flatMap { planned, counts -> foldsWithTiles(planned, counts) }
    features = embeddings
    samples = SAMPLE.out.toList()
    pictures = QC.out.join(EMBED.out.crops)
    tally = counted
    parts = TALLY.out.tally.mix(TILE.out.overlays)
    results = TALLY.out.table.map { table -> ['slides.csv': table] }.mix(
        TILE.out.overlays.combine(plan).map { folder, planned -> bySlide(folder, folder.list(), 'qc/', planned) },
        EMBED.out.features.combine(plan).map { _batch, folder, planned -> bySlide(folder, folder.list(), 'features/', planned) },
        IMPORT_FEATURES.out.placed.combine(plan).map { folder, placed, planned -> bySlide(folder, placed.readLines(), 'features/', planned) },
    )
}
