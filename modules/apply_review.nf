// Check that the cluster review is of the final atlas, and drop a batch's tiles of the clusters that it flags.
// The task of the whole study only checks.
process APPLY_REVIEW {
    tag "${batch}"

    input:
    tuple val(batch), stdin, path(features, stageAs: 'features/?'), path('nuclei'), path('patches'), path('texture')
    path 'atlas.h5'

    output:
    path 'misfits.txt', emit: misfits
    tuple val(batch), path('kept/features'), emit: features, optional: true
    tuple val(batch), path('kept/nuclei'), emit: nuclei, optional: true
    tuple val(batch), path('kept/patches'), emit: patches, optional: true
    tuple val(batch), path('kept/texture'), emit: texture, optional: true
    path 'artefacts.json', emit: artefacts, optional: true

    script:
    """
    histoprog apply-review -
    """

    stub:
    """
    touch misfits.txt
    [ ${batch} = study ] || { mkdir -p kept/{features,nuclei,patches,texture}; touch artefacts.json; }
    """
}
