"""Run the demo locally, under Podman, and on Slurm under Apptainer, and compare the results.

`make check-containers` builds the images, starts Slurm and calls this with its folder.
"""

import sys
from pathlib import Path

import pandas as pd
from runs import HISTOPROG, ROOT, run, same_results

from histoprog.encoders.weights import fetch_weights

SET_UP = ROOT / "benchmarks/one_node"


def main(folder: Path) -> bool:
    if folder.parts[1] == ROOT.parts[1]:
        sys.exit("Nextflow mounts what the project and the work have in common. Choose elsewhere.")
    fetch_weights("resnet18", folder / "weights")
    run(folder / "slides", [*HISTOPROG, "simulate", "cohort", "--patients", "50"])
    demo = [*HISTOPROG, "run", "--input", str(folder / "slides/cohort/samplesheet.csv")]
    demo += ["--encoder", "resnet18", "--batch_slides", "40", "-resume"]
    offline = ["--weights", str(folder / "weights")]
    podman = ["-profile", "podman", "--container", "localhost/histoprog"]
    podman += ["-c", str(SET_UP / "podman.config")]
    slurm = ["-profile", "slurm,apptainer", "--container", str(folder / "histoprog.sif")]
    slurm += ["--queue", "checks", "--account", "lab", "-c", str(SET_UP / "slurm.config")]

    local = run(folder / "local", demo)
    agreed = [
        same_results(name, run(folder / name, demo + offline + options), local)
        for name, options in {"podman": podman, "slurm": slurm}.items()
    ]

    cores = ["simulate-regions", "cohort", "--patients", "24", "--external", "4"]
    run(folder / "cores", HISTOPROG + cores)
    dover = [*HISTOPROG, "run", "--input", str(folder / "cores/cohort/samplesheet.csv"), "-resume"]
    dover += ["--arms", "nuclei-hot,nuclei-cold", "--folds", "0", "--batch_slides", "150"]
    results = run(folder / "dover", [*dover, "--region_steps", "20", "--umap_tiles", "0", *podman])
    tasks = pd.read_csv(results / "pipeline_info/trace.txt", sep="\t")
    attempts = tasks[tasks.name.str.contains("LEARN_REGIONS")]
    print("DOVER under Podman, starved at first:", attempts[["exit", "memory"]].values.tolist())
    return all(agreed) and attempts.exit.tolist() == [137, 0]


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1]).resolve()))
