// From slides, or embeddings made elsewhere, to checked measurements of their tiles.

include { FETCH_WEIGHTS } from '../modules/fetch_weights'
include { FETCH_TEXTURE_WEIGHTS } from '../modules/fetch_texture_weights'
include { QC } from '../modules/qc'
include { TILE } from '../modules/tile'
include { SAMPLE_TILES } from '../modules/sample_tiles'
include { PRETRAIN } from '../modules/pretrain'
include { CHOOSE_TILES } from '../modules/choose_tiles'
include { EMBED } from '../modules/embed'
include { EMBED_SHOWN } from '../modules/embed_shown'
include { IMPORT_FEATURES } from '../modules/import_features'
include { IMPORT_VECTORS } from '../modules/import_vectors'
include { SAMPLE_EMBEDDINGS } from '../modules/sample_embeddings'
include { EMBED_TEXTURE } from '../modules/embed_texture'
include { MEASURE_NUCLEI } from '../modules/measure_nuclei'
include { PREPARE_VIEWER } from '../modules/prepare_viewer'
include { REGISTER } from '../modules/register'
include { SUMMARISE_QC } from '../modules/summarise_qc'
include { beside ; localWeights ; stageable } from './inputs'
include { jobOf ; jobsOf ; latest ; allOf ; withLinked } from './tasks'

workflow SLIDES {
    take:
    study

    main:
    plan = study.planning.plan
    FETCH_WEIGHTS(jobOf(plan, 'fetch-weights'), plan.map { _plan -> localWeights().collect { path -> stageable(path) } ?: [[], []] })
    FETCH_TEXTURE_WEIGHTS(jobOf(plan, 'fetch-texture-weights'), plan.map { _plan -> localWeights('texture_weights').collect { path -> stageable(path) } ?: [[], []] })

    // No slide is read until the weights are at hand, so that their absence is the only error.
    batches = FETCH_WEIGHTS.out.mix(FETCH_TEXTURE_WEIGHTS.out).count().combine(plan).flatMap { _fetched, written -> written.batches }
    slides = batches.map { batch -> [batch.id, batch.files] }

    masks = QC(jobsOf(plan, 'qc', [slides]))
    TILE(jobsOf(plan, 'tile', [masks]))
    tiled = [slides, TILE.out.tiles, TILE.out.statuses]

    SAMPLE_TILES(jobsOf(plan, 'sample-tiles', tiled))
    PRETRAIN(jobOf(plan, 'pretrain'), SAMPLE_TILES.out.toList())
    weights = FETCH_WEIGHTS.out.mix(PRETRAIN.out.weights).first()
    chosen = CHOOSE_TILES(jobsOf(plan, 'choose-tiles', [TILE.out.tiles]))
    EMBED(jobsOf(plan, 'embed', tiled + [chosen]), weights)
    // Where no tile was skipped, a task would wait for a GPU only to do nothing.
    EMBED_SHOWN(jobsOf(plan, 'embed-shown', [slides, TILE.out.tiles, EMBED.out.features, chosen]).filter { row -> row.last() != [] }, weights)
    IMPORT_FEATURES(jobsOf(plan, 'import-features', [slides, masks]))
    inPlace = batches.map { batch -> [batch.id, batch.in_place.collect { number -> batch.files[number - 1] }] }
    features = EMBED.out.features.mix(withLinked(IMPORT_FEATURES.out.features, inPlace))
    samples = SAMPLE_EMBEDDINGS(jobsOf(plan, 'sample-embeddings', [features])).toList()
    vectorFiles = plan.flatMap { written ->
        written.vectors.collect { batch -> [batch.id, batch.paths.collect { path -> stageable(beside(written.inputs.original, path)) }] }
    }
    IMPORT_VECTORS(jobsOf(plan, 'import-vectors', [vectorFiles]))

    EMBED_TEXTURE(jobsOf(plan, 'embed-texture', [slides, masks]), FETCH_TEXTURE_WEIGHTS.out.first())
    MEASURE_NUCLEI(jobsOf(plan, 'measure-nuclei', [slides, masks]))
    PREPARE_VIEWER(jobsOf(plan, 'prepare-viewer', [slides, masks]))
    REGISTER(jobsOf(plan, 'register', [slides, batches.map { batch -> [batch.id, batch.sectionFiles] }, masks]))

    statuses = latest(TILE.out.statuses, EMBED.out.statuses.mix(IMPORT_FEATURES.out.statuses))
    SUMMARISE_QC(jobOf(plan, 'summarise-qc'), allOf(statuses), samples, MEASURE_NUCLEI.out.counts.toList(), IMPORT_VECTORS.out.vectors.toList())

    emit:
    slides
    masks
    features
    samples
    vectors = IMPORT_VECTORS.out.summary
    crops = EMBED.out.crops.mix(IMPORT_FEATURES.out.crops)
    whole = EMBED_SHOWN.out.whole
    texture = EMBED_TEXTURE.out
    nuclei = MEASURE_NUCLEI.out.nuclei
    patches = MEASURE_NUCLEI.out.patches
    cells = REGISTER.out.cells.toList()
    summary = SUMMARISE_QC.out.summary
    parts = SUMMARISE_QC.out.summary.mix(TILE.out.overlays, PRETRAIN.out.loss, PREPARE_VIEWER.out.zoom, REGISTER.out.registration, REGISTER.out.sections)
    results = SUMMARISE_QC.out.results.mix(TILE.out.results, PRETRAIN.out.results, EMBED.out.results, EMBED_SHOWN.out.results, IMPORT_FEATURES.out.results, PREPARE_VIEWER.out.results, REGISTER.out.results)
}
