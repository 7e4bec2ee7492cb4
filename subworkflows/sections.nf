// Fluorescence or IHC sections, and the cells that they show in hot and cold regions.

include { REGISTER } from '../modules/register'
include { COUNT_CELLS } from '../modules/count_cells'
include { COMPARE_CELLS } from '../modules/compare_cells'
include { cohortJob ; jobsOf ; batchesOf ; allOf } from './jobs'
include { everyFile ; bySlide } from './outdir'

workflow SECTIONS {
    take:
    plan
    ready // the plan after `tally`, which registration need not wait for
    masks
    measured // [batch, masks, nuclei, features]
    scores
    regions

    main:
    files = batchesOf(plan).map { batch -> [batch.id, batch.files, batch.sectionFiles] }
    tiles = measured.map { batch, own, nuclei, _features -> [batch, own, nuclei] }

    REGISTER(jobsOf(batchesOf(plan), 'register').join(files).join(masks))
    COUNT_CELLS(jobsOf(batchesOf(ready), 'count-cells').join(REGISTER.out.cells).join(tiles).join(scores), allOf(regions))
    COMPARE_CELLS(cohortJob(ready, 'compare-cells'), COUNT_CELLS.out.toList())

    emit:
    parts = REGISTER.out.pictures.mix(REGISTER.out.outcomes, COMPARE_CELLS.out.comparison)
    results = COMPARE_CELLS.out.tables.map { folder -> everyFile(folder, 'cells/') }.mix(
        REGISTER.out.pictures.combine(plan).map { folder, planned -> bySlide(folder, folder.list(), 'registration/', planned) }
    )
}
