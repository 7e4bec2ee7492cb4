"""What the benchmarks of whole runs share."""

import filecmp
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
HISTOPROG = [sys.executable, "-m", "histoprog"]
PLAIN_LOG = os.environ | {"NXF_ANSI_LOG": "false"}


def run(folder: Path, command: list[str], **environment: str) -> Path:
    """Run in a folder of its own, with the log beside the results, unless that is already done."""
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "done").exists():
        with (folder / "log.txt").open("w") as log:
            settings = PLAIN_LOG | environment
            subprocess.run(command, cwd=folder, env=settings, stdout=log, stderr=log, check=True)
        (folder / "done").touch()
    return folder / "results"


def same_results(name: str, results: Path, reference: Path) -> bool:
    """Compare every file but those of pipeline_info, byte by byte."""
    files = (path.relative_to(top) for top in (results, reference) for path in _files(top))
    names = sorted({str(path) for path in files if path.parts[0] != "pipeline_info"})
    same, different, missing = filecmp.cmpfiles(results, reference, names, shallow=False)
    print(f"{name}: {len(same)} of {len(names)} files are identical", *different, *missing)
    return bool(names) and same == names


def _files(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]
