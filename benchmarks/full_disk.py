"""Run each stage of a finished study again, with too little room for the files that it writes.

    python benchmarks/full_disk.py WORK [STAGE ...]

WORK is the folder work/ of a study that ran in process, such as tests/nextflow_fixtures.py leaves.
The room is a limit on a file's size: none at all, and half of the stage's largest file. Each try
must end in the command's own message, with no crash, no traceback and no draft left behind.
"""

import os
import resource
import shutil
import sys
from pathlib import Path
from tempfile import mkdtemp

from histoprog.cli.app import app
from histoprog.pipeline.stage import load_stage


def attempt(name, task, limit):
    out, (heard, said) = Path(mkdtemp()), os.pipe()
    if not (child := os.fork()):
        os.dup2(said, sys.stderr.fileno())
        os.chdir(task)
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
        # This exits as the command does, since HDF5 crashes only as it is unloaded.
        app([name, "job.json", "--out", str(out)])
    os.close(said)
    with os.fdopen(heard) as errors:
        text = " ".join(errors.read().split())
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    drafts = list(out.rglob(".partial*"))
    shutil.rmtree(out)
    clear = status > 0 and "Make room" in text and "Traceback" not in text and not drafts
    print(f"{name}, {limit:,} bytes:", "clear" if clear else f"FAULT {status} {text[-300:]}")
    sys.stdout.flush()
    return clear


def main(work, *names):
    clear = []
    for name in names or sorted(path.name for path in work.iterdir() if any(path.glob("*/job*"))):
        task = min((work / name).iterdir())
        outputs = [task / output for output in load_stage(name).outputs]
        files = [path for at in outputs for path in (at, *at.rglob("*")) if path.is_file()]
        if largest := max((path.stat().st_size for path in files), default=0):
            clear += [attempt(name, task, limit) for limit in (0, largest // 2)]
    return all(clear)


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1]).resolve(), *sys.argv[2:]))
