include { checkpointsOption } from '../subworkflows/site'

// Train an encoder by Barlow Twins.
process PRETRAIN {
    label 'threaded'
    label 'gpu'
    label 'large'

    input:
    stdin
    path pixels, stageAs: 'pixels/?'

    output:
    path 'weights', emit: weights
    path 'loss.json', emit: loss
    path 'results/**', emit: results, optional: true

    script:
    """
    histoprog pretrain - ${checkpointsOption()} --threads ${task.cpus}
    add-results weights encoder
    add-results loss.csv encoder/loss.csv
    """

    stub:
    """
    mkdir weights
    touch loss.json
    """
}
