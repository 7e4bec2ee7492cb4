"""The pipeline's config on a workstation, and under a site's. Shell scripts play the programs."""

import json
import re
import subprocess
from types import SimpleNamespace

import pytest

from pipelines import ROOT, histoprog, programs, write_files

# In place of main.nf, so that no task starts Python.
MAIN = """
include { fitToSite } from './subworkflows/site'
include { parametersForPlan ; slipsOfTyping } from './subworkflows/parameters'

process NETWORK {
    label 'threaded'
    label 'gpu'

    input:
    val number

    script:
    "probe network ${number}"
}

process PLAIN {
    script:
    "probe plain ${task.attempt}"
}

workflow {
    fitToSite()
    def told = [parameters: parametersForPlan(), slips: slipsOfTyping(args)]
    file('told.json').text = groovy.json.JsonOutput.toJson(told)
    NETWORK(channel.of(1..(System.getenv('NETWORKS') as int)))
    PLAIN()
}
"""


def probe(folder, options, scripts, succeeds=True, networks=1, main=MAIN, **environment):
    project = folder / "project"
    write_files(project, {"main.nf": main})
    for name in ("bin", "conf", "subworkflows", "nextflow.config", "nextflow_schema.json"):
        (project / name).symlink_to(ROOT / name)
    environment |= {"PATH": programs(folder, **scripts), "NETWORKS": str(networks)}
    log = histoprog(folder, f"nextflow run ./project {options}", succeeds, **environment)
    wrappers = {
        path.with_name(".command.sh").read_text().partition("probe ")[2].strip(): path.read_text()
        for path in folder.glob("work/*/*/.command.run")
    }
    told = json.loads((folder / "told.json").read_text())
    return SimpleNamespace(folder=folder, log=log, wrappers=wrappers, **told)


def sbatch_options(wrapper):
    lines = re.findall(r"^#SBATCH (?!-J|-o|--no-requeue|--signal)(.*)", wrapper, re.MULTILINE)
    return " ".join(lines)


FIVE_GPUS = 'for n in 0 1 2 3 4; do echo "GPU $n: Tesla V100 (UUID: GPU-$n)"; done'
# Each keeps its GPU until four have had one, which none could if they took turns.
HOLD_A_GPU = """
[[ $1 == network ]] || exit 0
cd ../../..
mkdir "busy$CUDA_VISIBLE_DEVICES" || exit 1
echo "$CUDA_VISIBLE_DEVICES $SITE" >> taken.txt
timeout 60 sh -c 'until [ $(wc -l < taken.txt) -ge 4 ]; do sleep 0.3; done' || exit 1
rmdir "busy$CUDA_VISIBLE_DEVICES"
"""
WORKSTATION = """
poolSize = 8
executor.cpus = 8
executor.queueSize = 8
process.memory = 1.MB
process.beforeScript = 'export SITE=loaded'
process { withLabel: gpu { maxForks = 6; memory = 1.MB } }
"""


@pytest.fixture(scope="module")
def workstation(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workstation")
    write_files(folder, {"own.config": WORKSTATION + "params.fold = 3"})
    options = "-c own.config --covariates --event_value true --arms clusters mean --where"
    scripts = {"nvidia-smi": FIVE_GPUS, "probe": HOLD_A_GPU}
    machine = {"CUDA_VISIBLE_DEVICES": "0,1,3,4", "NXF_OPTS": "-XX:ActiveProcessorCount=8"}
    return probe(folder, options, scripts, networks=6, **machine)


def test_each_visible_gpu_of_a_workstation_has_one_task_at_a_time(workstation):
    taken = (workstation.folder / "taken.txt").read_text().splitlines()
    assert len(taken) == 6
    assert sorted(taken[:4]) == ["0 loaded", "1 loaded", "3 loaded", "4 loaded"]
    assert "device" not in workstation.parameters
    assert "take-gpu" not in workstation.wrappers["plain 1"]


def test_a_flag_without_a_value_and_a_word_without_a_flag_are_refused(workstation):
    named = sorted(slip.split()[0] for slip in workstation.slips)
    assert named == ['"mean"', "--covariates", "--where"]


def test_the_plan_hears_of_a_misspelt_parameter_in_a_config_of_ones_own(workstation):
    assert workstation.parameters["fold"] == 3


def test_many_cores_never_make_an_embedding_ask_for_more_than_8_gb(tmp_path):
    """EMBED stands for a large encoder, whose memory is planned."""
    main = MAIN.replace("NETWORK(", "EMBED(").replace("NETWORK {", "EMBED {")
    main = main.replace("PLAIN {", "PLAIN { label 'threaded'").replace("PLAIN", "EMBED_SHOWN")
    main = re.sub(r"\$\{(number|task.attempt)}", "${task.cpus} ${task.memory.mega}", main)
    java = "-XX:ActiveProcessorCount=32 -Dhistoprog.megabytes.EMBED=4000"
    asked = probe(tmp_path, "", {"probe": ""}, main=main, NXF_OPTS=java).wrappers
    assert set(asked) == {"network 8 4000", "plain 32 8192"}


# As nf-core's configs are written.
SITE = """
params {
    config_profile_name = 'Site'
    igenomes_base = '/references'
    max_memory = 2.GB
    max_time = 4.h
}
apptainer {
    enabled = true
    envWhitelist = 'TZ'
}
executor {
    name = 'slurm'
    pollInterval = 50
}
process {
    queue = { task.accelerator ? 'volta' : 'batch' }
    clusterOptions = { "-A ${params.project} --gres=lscratch:${task.attempt}" }
    containerOptions = '-B /references'
    withLabel: process_gpu { cpus = 6 }
    withName: PLAIN { beforeScript = 'touch "$PWD/module_loaded"' }
}
"""
# The first attempt of PLAIN loses its machine, as Google Batch would say it.
SBATCH = """
if grep -q 'plain 1' .command.sh; then touch .command.begin; printf 50001 > .exitcode
else CUDA_VISIBLE_DEVICES=2 bash "$1" > .command.log 2>&1; fi
echo "Submitted batch job $$"
"""
APPTAINER = 'while [[ $1 != *.sif ]]; do [[ $1 != --env-file ]] || cat "$2" > passed; shift; done'
TOKEN = "hf_" + "x7" * 17


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    write_files(folder, {"site.config": SITE, "p.yaml": "foldz: 3"})
    options = "-profile gpu -c site.config --container cpu.sif --gpu_container cuda.sif"
    options += " --project lab --gpu-queeue x -params-file p.yaml"
    scripts = {"sbatch": SBATCH, "squeue": "", "apptainer": APPTAINER}
    write_files(folder, {"cpu.sif": "", "cuda.sif": ""})
    return probe(folder, options, scripts, HF_TOKEN=TOKEN)


def test_a_gpu_task_keeps_the_sites_queue_and_options_and_gains_a_gpu(site):
    network, plain = site.wrappers["network 1"], site.wrappers["plain 1"]
    limits = "-t 04:00:00 --mem 2048M"
    assert sbatch_options(network) == f"-c 6 {limits} -p volta -A lab --gres=gpu:1,lscratch:1"
    assert sbatch_options(plain) == f"{limits} -p batch -A lab --gres=lscratch:1"
    assert re.search(r"apptainer exec .* -B /references .*--nv \S*/cuda.sif", network)
    assert re.search(r"apptainer exec .* -B /references .*/cpu.sif", plain)
    assert "--nv" not in plain


def test_only_the_parameters_that_were_mistyped_reach_the_plan(site):
    given = {name.lower().replace("-", "") for name, value in site.parameters.items() if value}
    assert given == {"container", "gpu_container", "device", "outdir", "foldz", "gpuqueeue"}
    assert "does not use: igenomes_base." in site.log


def test_the_token_and_the_gpu_reach_the_container_and_the_token_no_file(site):
    passed = list(site.folder.glob("work/*/*/passed"))
    expected = {"CUDA_VISIBLE_DEVICES=2", f"HF_TOKEN={TOKEN}"}
    assert [set(path.read_text().split()) for path in passed] == [expected, expected]
    files = [path for path in site.folder.rglob("*") if path.is_file() and path not in passed]
    assert not [path for path in files if TOKEN.encode() in path.read_bytes()]
    assert TOKEN not in site.log


def test_a_task_that_lost_its_spot_machine_is_retried(site):
    assert "exit status (50001) -- Execution is retried" in site.log
    assert "plain 2" in site.wrappers


def test_a_sites_before_script_runs_but_no_task_runs_twice_in_one_folder(site):
    (loaded,) = site.folder.glob("work/*/*/module_loaded")
    loaded.unlink()
    again = subprocess.run(["bash", ".command.run"], cwd=loaded.parent, capture_output=True)
    assert again.returncode == 75
    assert not loaded.exists()


FORGIVING_SITE = """
executor.pollInterval = 50
process {
    executor = 'slurm'
    queue = 'batch'
    errorStrategy = 'ignore'
    withLabel: gpu { queue = 'volta'; clusterOptions = '--gpus=1' }
}
"""


def test_no_gpu_is_held_unasked_and_no_failure_is_ignored(tmp_path):
    write_files(tmp_path, {"site.config": FORGIVING_SITE})
    sbatch = 'bash "$1" > .command.log 2>&1; echo "Submitted batch job $$"'
    # The login node has GPUs of its own.
    scripts = {"sbatch": sbatch, "squeue": "", "nvidia-smi": FIVE_GPUS, "probe": "[ $1 = plain ]"}
    run = probe(tmp_path, "-c site.config", scripts, succeeds=False)
    assert run.parameters["device"] == "cpu"
    assert sbatch_options(run.wrappers["network 1"]).endswith("-p batch")
    assert "only with -profile gpu" in run.log
    assert "Error executing process > 'NETWORK" in run.log
