// Train an encoder by Barlow Twins. A retry gets a new work folder, so checkpoints lie outside it.
// An empty file stands for their folder: containers then mount it, and the cache ignores the rest.
process PRETRAIN {
    label 'threaded'
    label 'gpu'
    label 'large'

    input:
    stdin
    path harvests, stageAs: 'harvests/?'
    path 'among_checkpoints'

    output:
    path 'weights', emit: weights
    path 'loss.json', emit: curve
    path 'loss.csv', emit: table

    script:
    """
    histoprog pretrain - --harvests harvests --checkpoints "\$(dirname "\$(readlink -f among_checkpoints)")" --threads ${task.cpus}
    """

    stub:
    """
    mkdir weights
    touch loss.json loss.csv
    """
}
