"""Digests of the package's source and its libraries, which Nextflow cannot see for itself."""

import ast
import hashlib
import re
import sys
from collections.abc import Iterable
from functools import cache
from importlib import metadata
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
_TEMPLATES = ("*.html", "*.css")
_PYTHON = f"python {sys.version_info.major}.{sys.version_info.minor}"
_SHAPE_NO_RESULT = {"rich", "typer"}
_LOADED_UNDECLARED = {"openslide-python": {"openslide-bin"}, "tifffile": {"imagecodecs"}}


def source_digests() -> dict[str, str]:
    files = (path for pattern in ("*.py", *_TEMPLATES) for path in PACKAGE.rglob(pattern))
    return {path.relative_to(PACKAGE).as_posix(): _sha256(path) for path in files}


@cache
def stage_digest(stage: str) -> str:
    """Digest the stage's command, with the code and libraries that it imports at any remove."""
    files, waiting = set(), [PACKAGE / "cli" / f"{stage.replace('-', '_')}.py"]
    while waiting:
        path = waiting.pop()
        if path not in files:
            files.add(path)
            waiting += _imports(path)
    # Every command can ask for a device, but only those that run a network use torch.
    libraries = _libraries(files - {PACKAGE / "devices.py", PACKAGE / "atlas/device_search.py"})
    versions = [f"{name}=={_version(name)}" for name in sorted(libraries)]
    folders = {path.parent for path in files}
    files |= {path for folder in folders for kind in _TEMPLATES for path in folder.glob(kind)}
    text = "".join([*map(_sha256, sorted(files)), *versions, _PYTHON])
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def installation() -> str:
    """Describe this copy of the package and every library beside it."""
    source = hashlib.sha256(str(sorted(source_digests().items())).encode()).hexdigest()[:16]
    libraries = sorted({f"{each.name} {each.version}" for each in metadata.distributions()})
    own = f"histoprog {metadata.version('histoprog')}, source {source}"
    return "\n".join([own, _PYTHON, *libraries])


def _libraries(files: Iterable[Path]) -> set[str]:
    """Those that the files import, and those of the project's own that they in turn rest on."""
    packages = {module.partition(".")[0] for path in files for module in _modules(path)}
    imported = {name for each in packages - {"histoprog"} for name in _providers().get(each, [])}
    found: set[str] = set()
    waiting = list(map(_canonical, imported))
    while waiting:
        if (name := waiting.pop()) not in found | _SHAPE_NO_RESULT:
            found.add(name)
            waiting += _requirements(name) & _requirements("histoprog")
    return found


_providers = cache(metadata.packages_distributions)
_version = cache(metadata.version)


@cache
def _requirements(library: str) -> set[str]:
    lines = (line for line in metadata.requires(library) or [] if "extra ==" not in line)
    declared = {_canonical(re.split(r"[^\w.-]", line)[0]) for line in lines}
    return declared | _LOADED_UNDECLARED.get(library, set())


def _canonical(library: str) -> str:
    return re.sub(r"[-_.]+", "-", library).lower()


@cache
def _modules(path: Path) -> list[str]:
    modules = []
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            modules += [name.name for name in node.names]
        elif isinstance(node, ast.ImportFrom):
            modules += [str(node.module), *(f"{node.module}.{name.name}" for name in node.names)]
    return modules


@cache
def _imports(path: Path) -> list[Path]:
    modules = (module for module in _modules(path) if module.startswith("histoprog."))
    candidates = (PACKAGE.parent / f"{module.replace('.', '/')}.py" for module in modules)
    return [candidate for candidate in candidates if candidate.is_file()]


def _sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
