"""Kill Nextflow and its tasks all along one study, resume, and compare with an unbroken run.

python benchmarks/kills.py FOLDER
"""

import contextlib
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import psutil
from runs import HISTOPROG, PLAIN_LOG, run, same_results

STUDY = [*HISTOPROG, "run", "-profile", "test", "-resume"]
KILLED_TASKS = {"tile", "embed", "summarise-tiles", "regression", "evaluate"}
STOPS = {"qc": signal.SIGKILL, "sample-embeddings": signal.SIGTERM, "atlas": signal.SIGKILL}
STOPS |= {"permutation-test": signal.SIGINT, "report": signal.SIGKILL, "publishing": signal.SIGKILL}


def stages(nextflow: psutil.Process) -> dict[str, psutil.Process]:
    running = {}
    for child in nextflow.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            words = child.cmdline()
            if "python" in "".join(words[:1]) and words.count("-"):
                running[words[words.index("-") - 1]] = child
    return running


def run_until(folder: Path, point: str, spared: set[str], publishing: Callable[[], bool]) -> None:
    with (folder / f"{point}.txt").open("w") as log:
        nextflow = psutil.Popen(
            STUDY, cwd=folder, env=PLAIN_LOG, stdout=log, stderr=subprocess.STDOUT
        )
    while nextflow.poll() is None:
        running = {} if point == "publishing" else stages(nextflow)
        if point in running or publishing():
            # SIGKILL takes the tasks too, as a power cut would. Nextflow handles the others itself.
            tasks = nextflow.children(recursive=True) if STOPS[point] == signal.SIGKILL else []
            for process in (nextflow, *tasks):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.send_signal(STOPS[point])
            if not nextflow.wait():
                break
            print(f"Nextflow got {STOPS[point].name} during {point}", flush=True)
            return
        for stage in spared & running.keys():
            running[stage].kill()
            spared.remove(stage)
            print(f"A task of {stage} got SIGKILL", flush=True)
        time.sleep(0.005 if point == "publishing" else 0.2)
    sys.exit(f"The run ended before {point}. See {log.name}.")


def main(folder: Path) -> bool:
    # A shell's background job ignores SIGINT, and Nextflow would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    unbroken, broken, spared = run(folder / "unbroken", STUDY), folder / "broken", set(KILLED_TASKS)
    shutil.rmtree(broken, ignore_errors=True)
    broken.mkdir()
    for point in STOPS:
        run_until(broken, point, spared, (broken / "results/figures").exists)
    waiting = [path for path in broken.glob("results/unfinished/**/*") if path.is_file()]
    print("Files that the last kill left in unfinished/:", len(waiting))
    return same_results("Resumed", run(broken, STUDY), unbroken) and not spared


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1]).resolve()))
