"""Digests of the package's source, which Nextflow cannot see for itself."""

import ast
import hashlib
from functools import cache
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
_TEMPLATES = ("*.html", "*.css")


def source_digests() -> dict[str, str]:
    files = (path for pattern in ("*.py", *_TEMPLATES) for path in PACKAGE.rglob(pattern))
    return {path.relative_to(PACKAGE).as_posix(): _sha256(path) for path in files}


@cache
def stage_digest(stage: str) -> str:
    """Digest the stage's command and all of the package that it imports, however indirectly."""
    files, waiting = set(), [PACKAGE / "cli" / f"{stage.replace('-', '_')}.py"]
    while waiting:
        path = waiting.pop()
        if path not in files:
            files.add(path)
            waiting += _imports(path)
    folders = {path.parent for path in files}
    files |= {path for folder in folders for kind in _TEMPLATES for path in folder.glob(kind)}
    return hashlib.sha256("".join(map(_sha256, sorted(files))).encode()).hexdigest()[:16]


@cache
def _imports(path: Path) -> list[Path]:
    modules = [
        module
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.ImportFrom) and str(node.module).startswith("histoprog")
        for module in (str(node.module), *(f"{node.module}.{name.name}" for name in node.names))
    ]
    candidates = (PACKAGE.parent / f"{module.replace('.', '/')}.py" for module in modules)
    return [candidate for candidate in candidates if candidate.is_file()]


def _sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
