"""Run a study from a wheel, from pip's git URL and from Nextflow's, and compare with the clone's.

    python benchmarks/installs.py FOLDER [ARGUMENTS OF THE RUN]

The default study is `-profile test`. Only committed files count, and only histoprog is installed:
its dependencies are those of this environment.
"""

import subprocess
import sys
from pathlib import Path

from runs import HISTOPROG, ROOT, run, same_results

UV = str(Path(sys.executable).with_name("uv"))


def main(folder: Path, study: list[str]) -> bool:
    reference, bare = (
        run(folder / "unbroken", [*HISTOPROG, "run", *study]),
        folder / "histoprog.git",
    )
    subprocess.run(["git", "clone", "--quiet", "--bare", ROOT, bare], check=True)
    subprocess.run([UV, "build", "--quiet", "--wheel", "--out-dir", folder, ROOT], check=True)
    agreed = []
    for name, source in {"wheel": next(folder.glob("*.whl")), "git": f"git+file://{bare}"}.items():
        site = folder / name / "site"
        install = [UV, "pip", "install", "--quiet", "--python", sys.executable, "--no-deps"]
        subprocess.run([*install, "--target", site, source], check=True)
        results = run(
            folder / name, [str(site / "bin/histoprog"), "run", *study], PYTHONPATH=str(site)
        )
        ran_there = f"{site}/histoprog/pipeline/main.nf" in (folder / name / "log.txt").read_text()
        agreed.append(same_results(name, results, reference) and ran_there)
    command = [*HISTOPROG, "nextflow", "run", f"file:{bare}", *study]
    home, site = folder / "nextflow/home", folder / "git/site"
    results = run(folder / "nextflow", command, NXF_HOME=str(home), PYTHONPATH=str(site))
    return same_results("nextflow run", results, reference) and all(agreed)


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1]).resolve(), sys.argv[2:] or ["-profile", "test"]))
