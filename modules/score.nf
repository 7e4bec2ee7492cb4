// Apply one fold's frozen model. Its job holds no outcome at all.
process SCORE {
    tag "${fold}"

    input:
    tuple val(fold), stdin, path('model')
    path profiles, stageAs: 'profiles/?.h5'

    output:
    path 'predictions.json'

    script:
    """
    histoprog score - --model model --profiles profiles
    """

    stub:
    """
    touch predictions.json
    """
}
