"""Find the pipeline and a Nextflow to run it."""

import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import NoReturn

from histoprog.errors import HistoprogError

_NEXTFLOW = "io.nextflow:nextflow:24.10.0"
_OPENED = (
    *("java.lang", "java.io", "java.nio", "java.net", "java.util", "java.util.regex"),
    *("java.util.concurrent.locks", "java.util.concurrent.atomic", "java.nio.file.spi"),
    *("sun.nio.ch", "sun.nio.fs", "jdk.internal.misc", "jdk.internal.vm"),
    *(f"sun.net.www.protocol.{name}" for name in ("http", "https", "ftp", "file")),
)


def pipeline_folder() -> Path:
    """A wheel carries the Nextflow files at the package's top; a clone has them two folders up."""
    package = Path(__file__).resolve().parents[1]
    return package / "nextflow" if (package / "nextflow").is_dir() else package.parents[1]


def become_nextflow(arguments: list[str]) -> NoReturn:
    """Replace this process by the user's own Nextflow, or else by the one from Maven."""
    environment = {
        **os.environ,
        "HISTOPROG_PYTHON": sys.executable,
        # Otherwise `--outdir 2024.10` becomes 2024.1.
        "NXF_DISABLE_PARAMS_TYPE_DETECTION": "true",
        # In an ASCII locale, one accented path aborts the run.
        "LC_ALL": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
    }
    if own := shutil.which("nextflow"):
        os.execve(own, [own, *arguments], environment)
    environment["NXF_CLI"] = shlex.join(["nextflow", *arguments])
    os.execvpe("java", [*_java_command(), *arguments], environment)


def _java_command() -> list[str]:
    import jgo

    if not shutil.which("java"):
        raise HistoprogError("Nextflow needs Java 17 or later, and `java` is not on PATH.")
    try:
        jars = jgo.build(_NEXTFLOW).all_jars
    except (OSError, RuntimeError) as error:
        raise HistoprogError(
            f"Nextflow could not be downloaded ({error}). Install it, and put it on PATH."
        ) from error
    return [
        "java",
        "-Dfile.encoding=UTF-8",
        "-Djava.awt.headless=true",
        "-XX:TieredStopAtLevel=1",
        *shlex.split(os.environ.get("NXF_OPTS", "")),
        *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in _OPENED),
        *("-cp", os.pathsep.join(map(str, jars))),
        "nextflow.cli.Launcher",
    ]
