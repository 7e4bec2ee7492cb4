// Estimate the hazard and odds ratios of the final clusters.
process EFFECTS {
    input:
    stdin
    path 'atlas.h5'
    path profiles, stageAs: 'profiles/?.h5'

    output:
    path 'effects.json', emit: effects
    path 'effects.csv', emit: table

    script:
    """
    histoprog effects - --atlas atlas.h5 --profiles profiles
    """

    stub:
    """
    touch effects.json effects.csv
    """
}
