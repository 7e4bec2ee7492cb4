"""The `histoprog` command."""

import gc
import os
import sys
from pathlib import Path

_POOLS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
    "RAYON_NUM_THREADS",
    "TIFFFILE_NUM_THREADS",
)
_RETRIED_WITH_MORE_MEMORY = 104


def main() -> None:
    if sys.argv[1:] == ["--version"]:
        from histoprog.pipeline.digests import installation

        print(installation())
        return
    # Stages share out fixed pieces of work over `--threads`. The libraries' own pools would
    # overrun a task's CPUs, and make rounding depend on the machine. They read these on import.
    os.environ.update(dict.fromkeys(_POOLS, "1"), HF_DEACTIVATE_ASYNC_LOAD="1")
    if not os.access(os.path.expanduser("~"), os.W_OK):  # noqa: PTH111 (there may be no home)
        # As in most containers. numba refuses to load UMAP without somewhere to keep its kernels.
        for name in ("XDG_CACHE_HOME", "MPLCONFIGDIR"):
            os.environ.setdefault(name, str(Path(".cache").absolute()))
    if sys.argv[1:2] == ["atlas"]:
        # igraph loads pyplot if it can, which would double this stage's start. It draws nothing.
        sys.modules["matplotlib"] = None  # type: ignore[assignment]
    # By default, full collections walk the libraries again and again while they load.
    gc.set_threshold(700, 10, 1000)
    from histoprog.cli.app import app

    try:
        app(prog_name="histoprog")
    except MemoryError:
        print("Error: out of memory. Give this task more.", file=sys.stderr)
        sys.exit(_RETRIED_WITH_MORE_MEMORY)


if __name__ == "__main__":
    main()
