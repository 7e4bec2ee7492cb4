"""The `histoprog` command."""

import os

_POOLS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
)


def main() -> None:
    # Stages share out fixed pieces of work over `--threads`. The libraries' own pools would
    # overrun a task's CPUs, and make rounding depend on the machine. They read these on import.
    os.environ.update(dict.fromkeys(_POOLS, "1"))
    from histoprog.cli.app import app

    app(prog_name="histoprog")


if __name__ == "__main__":
    main()
