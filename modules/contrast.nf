// Compare the relevant regions of held-out patients with the rest.
process CONTRAST {
    input:
    stdin
    path atlases, stageAs: 'atlases/?.h5'
    path regions, stageAs: 'regions/?'
    path profiles, stageAs: 'profiles/?.h5'
    path mapped, stageAs: 'mapped/?.json'

    output:
    path 'contrast.json', emit: contrast
    path 'tables', emit: tables

    script:
    """
    histoprog contrast - --atlases atlases --regions regions --profiles profiles --mapped mapped
    """

    stub:
    """
    mkdir tables
    touch contrast.json
    """
}
