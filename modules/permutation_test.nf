// Test one arm on one endpoint, by fitting every fold again on shuffled outcomes.
process PERMUTATION_TEST {
    tag "${name}"

    input:
    tuple val(_study), val(name), stdin
    path atlases, stageAs: 'atlases/?.h5'
    path summaries, stageAs: 'summaries/?.h5'

    output:
    path 'permutations.json'

    script:
    """
    histoprog permutation-test -
    """

    stub:
    """
    touch permutations.json
    """
}
