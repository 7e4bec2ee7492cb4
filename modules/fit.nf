// Freeze the arms on one fold's training patients. Its job holds no other outcome.
process FIT {
    tag "${fold}"

    input:
    tuple val(fold), stdin, path(atlas, stageAs: 'atlas.h5'), path(regions, stageAs: 'regions')
    path profiles, stageAs: 'profiles/?.h5'

    output:
    tuple val(fold), path('model')

    script:
    """
    histoprog fit - --profiles profiles ${atlas ? '--atlas atlas.h5' : ''} ${regions ? '--regions regions' : ''}
    """

    stub:
    """
    mkdir model
    """
}
