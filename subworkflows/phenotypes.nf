// Each fold learns its phenotypes. A reviewer's artefacts among the final ones then leave every arm.

include { ATLAS } from '../modules/atlas'
include { MATCH } from '../modules/match'
include { SCREEN } from '../modules/screen'
include { cohortJob ; jobsOf ; batchesOf ; foldsOf ; givenFor ; finalFold } from './jobs'

def refuse(misfits) {
    return misfits.size() ? error("The run cannot go on: ${misfits.getText('UTF-8')}") : misfits
}

workflow PHENOTYPES {
    take:
    plan
    samples
    measured // [batch, masks, nuclei, features]
    cut // [batch, patches]

    main:
    batches = batchesOf(plan)

    ATLAS(jobsOf(foldsOf(plan), 'atlas'), samples)
    atlases = ATLAS.out.mix(givenFor(plan, 'atlas', 'atlas.h5'))
    MATCH(cohortJob(plan, 'match'), finalFold(atlases))
    checked = MATCH.out.map { misfits -> refuse(misfits) }.count()
    reviewed = finalFold(atlases.combine(checked).map { fold, atlas, _count -> [fold, atlas] })

    masks = measured.map { batch, folder, _nuclei, _features -> [batch, folder] }
    all = measured.map { batch, _masks, nuclei, features -> [batch, features, nuclei] }.join(cut)
    SCREEN(jobsOf(batches, 'screen').join(all), reviewed)
    kept = batches.filter { batch -> !batch.jobs.containsKey('screen') }.map { batch -> [batch.id] }.join(all).mix(SCREEN.out.kept)

    emit:
    atlases
    clean = kept.join(masks).map { batch, features, nuclei, _patches, folder -> [batch, folder, nuclei, features] }
    patches = kept.map { _batch, _features, _nuclei, folder -> folder }.collect()
    parts = SCREEN.out.counts.mix(finalFold(atlases))
    results = finalFold(atlases).map { atlas -> ['atlas/atlas.h5': atlas] }
}
