// Test one arm on one task, by refitting every fold on shuffled outcomes.
process REFIT {
    input:
    stdin
    path atlases, stageAs: 'atlases/?.h5'
    path profiles, stageAs: 'profiles/?.h5'

    output:
    path 'refits.json'

    script:
    """
    histoprog refit - --atlases atlases --profiles profiles
    """

    stub:
    """
    touch refits.json
    """
}
