// Train an encoder by Barlow Twins. A retry gets a new work folder, so checkpoints lie outside it.
// An empty file stands for their folder: containers then mount it, and the cache ignores the rest.
process PRETRAIN {
    label 'threaded'
    label 'gpu'
    label 'large'

    input:
    stdin
    path pixels, stageAs: 'pixels/?'
    path 'among_checkpoints'

    output:
    path 'weights', emit: weights
    path 'loss.json', emit: loss
    path 'results/**', emit: results, optional: true

    script:
    """
    histoprog pretrain - --checkpoints "\$(dirname "\$(readlink -f among_checkpoints)")" --threads ${task.cpus}
    add-results weights encoder
    add-results loss.csv encoder/loss.csv
    """

    stub:
    """
    mkdir weights
    touch loss.json
    """
}
