"""Digests of the package's source and its libraries, which Nextflow cannot see for itself."""

import ast
import hashlib
import re
import sys
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from itertools import chain
from pathlib import Path
from typing import NamedTuple

PACKAGE = Path(__file__).parents[1]
_TEMPLATES = ("*.html", "*.css", "*.js")
_PYTHON = f"python {sys.version_info.major}.{sys.version_info.minor}"
_SHAPE_NO_RESULT = {"rich", "typer"}
_LOADED_UNDECLARED = {"openslide-python": {"openslide-bin"}, "tifffile": {"imagecodecs"}}
_ONLY_ON_A_GPU = {"histoprog.devices", "histoprog.atlas.device_search"}
_TOLD_BY_JOBS = {("histoprog.encoders.table", "ENCODERS")}
"""A job holds the one row that it uses, so that another row embeds nothing again."""
_ON_IMPORT, _EVERYTHING = "<on import>", "<everything>"
_ENDPOINT = re.compile(r"\w*Endpoint|Fittable|Scorable|Drawable")
"""Their methods count one by one, or an edit to an endpoint's figures would retrain its models."""

Name = tuple[str, str]
"""A module, and one of the names at its top level."""


def source_digests() -> dict[str, str]:
    files = (path for pattern in ("*.py", *_TEMPLATES) for path in PACKAGE.rglob(pattern))
    return {path.relative_to(PACKAGE).as_posix(): _sha256(path) for path in files}


@cache
def stage_digest(stage: str) -> str:
    """Digest the definitions that the stage's `run` uses at any remove, and their libraries.

    Whatever else their files hold, the stage's own `plan` included, may change without a rerun.
    """
    used = definitions_used(stage)
    modules = {module for module, _ in used}
    # Every stage can ask for a device, but only those that run a network use torch.
    packages = {
        package
        for module, name in used
        if module not in _ONLY_ON_A_GPU
        for package in _definition(module, name).packages
    }
    versions = [f"{name}=={_version(name)}" for name in sorted(_libraries(packages))]
    folders = {_path(module).parent for module in modules if "jinja2" in _module(module).packages}
    templates = sorted(path for at in folders for kind in _TEMPLATES for path in at.glob(kind))
    texts = [f"{module} {_definition(module, name).text}" for module, name in sorted(used)]
    text = "\n".join([*texts, *map(_sha256, templates), *versions, _PYTHON])
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def definitions_used(stage: str) -> set[Name]:
    used: set[Name] = set()
    waiting = [(f"histoprog.pipeline.stages.{stage.replace('-', '_')}", "run")]
    while waiting:
        if (name := waiting.pop()) not in used and name not in _TOLD_BY_JOBS:
            used.add(name)
            waiting += _definition(*name).uses
        waiting = waiting or sorted(_methods_called(used) - used)
    return used


def _methods_called(used: set[Name]) -> set[Name]:
    """Those of the endpoints in use whose name follows a dot anywhere. A template may call any."""
    attributes = set().union(*(_definition(*name).attributes for name in used))
    templated = any("jinja2" in _module(module).packages for module, _ in used)
    return {
        (module, f"{name}.{method}")
        for module, name in used
        for method in _module(module).methods.get(name, ())
        if templated or method in attributes
    }


def installation() -> str:
    """Describe this copy of the package and every library beside it."""
    source = hashlib.sha256(str(sorted(source_digests().items())).encode()).hexdigest()[:16]
    libraries = sorted({f"{each.name} {each.version}" for each in metadata.distributions()})
    own = f"histoprog {metadata.version('histoprog')}, source {source}"
    return "\n".join([own, _PYTHON, *libraries])


# Which definition uses which.


@dataclass
class _Module:
    lines: list[str]
    statements: dict[str, list[ast.stmt]] = field(default_factory=dict)
    """By each name that they bind. Those that bind none are under `_ON_IMPORT`."""
    methods: dict[str, list[str]] = field(default_factory=dict)
    """By class, those that are statements of their own, under `Class.method`."""
    imported: dict[str, list[Name]] = field(default_factory=dict)
    borrowed: dict[str, str] = field(default_factory=dict)
    """What each name that comes from a library stands for."""
    packages: set[str] = field(default_factory=set)


class _Definition(NamedTuple):
    text: str
    uses: list[Name]
    packages: set[str]
    attributes: set[str]


@cache
def _module(module: str) -> _Module:
    source = _path(module).read_text(encoding="utf-8")
    found = _Module(source.split("\n"))
    for node in ast.parse(source).body:
        match node:
            case ast.Import() | ast.ImportFrom():
                found.imported |= _imported(node)
                found.packages |= _packages(node)
                found.borrowed |= _borrowed(node)
                continue
            case ast.Expr(ast.Constant()) | ast.If(ast.Name("TYPE_CHECKING")):
                continue
            case ast.ClassDef(name=name) if _ENDPOINT.fullmatch(name):
                methods = [
                    m for m in node.body if isinstance(m, ast.FunctionDef) and m.name[:2] != "__"
                ]
                found.methods[name] = [method.name for method in methods]
                found.statements |= {f"{name}.{method.name}": [method] for method in methods}
                found.statements[name] = [each for each in node.body if each not in methods]
                # What is left of the class is its heading.
                node.body, node.end_lineno = [], node.body[0].lineno - 1
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                pass
            case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
                pass
            case _:
                name = _ON_IMPORT
        found.statements.setdefault(name, []).append(node)
    return found


@cache
def _definition(module: str, name: str) -> _Definition:
    own = _module(module)
    texts, packages, attributes = [], set(own.packages), set()
    uses = [(module, _ON_IMPORT), *own.imported.get(name, [])]
    if name == _EVERYTHING:
        uses += [(module, each) for each in own.statements]
    for statement in own.statements.get(name, []):
        first = min(node.lineno for node in [statement, *getattr(statement, "decorator_list", [])])
        texts += own.lines[first - 1 : statement.end_lineno]
        for node in ast.walk(statement):
            match node:
                case ast.Import() | ast.ImportFrom():
                    uses += chain(*_imported(node).values())
                    packages |= _packages(node)
                case ast.Name("import_module") | ast.Attribute(attr="import_module"):
                    # It may load the endpoint of any module beside it.
                    uses += ((each, "ENDPOINT") for each in _siblings(module))
                case ast.Name(word) if word in own.borrowed:
                    texts.append(own.borrowed[word])
                case ast.Attribute(attr=attribute):
                    attributes.add(attribute)
                # An annotation may name a class in quotes.
                case ast.Name(word) | ast.Constant(str(word)):
                    uses += (
                        [(module, word)] if word in own.statements or word in own.imported else []
                    )
    return _Definition("\n".join([name, *texts]), uses, packages, attributes)


def _imported(node: ast.Import | ast.ImportFrom) -> dict[str, list[Name]]:
    if isinstance(node, ast.Import) or not str(node.module).startswith("histoprog"):
        return {}
    return {
        alias.asname or alias.name: [
            (whole, _EVERYTHING)
            if _path(whole := f"{node.module}.{alias.name}").is_file()
            else (str(node.module), alias.name)
        ]
        for alias in node.names
    }


def _borrowed(node: ast.Import | ast.ImportFrom) -> dict[str, str]:
    home = getattr(node, "module", "")
    names = node.names if _packages(node) else []
    return {alias.asname or alias.name: f"{home} {alias.name}" for alias in names}


def _packages(node: ast.Import | ast.ImportFrom) -> set[str]:
    names = [each.name for each in node.names] if isinstance(node, ast.Import) else [node.module]
    return {str(name).partition(".")[0] for name in names} - {"histoprog"}


@cache
def _path(module: str) -> Path:
    stem = PACKAGE.parent.joinpath(*module.split("."))
    return stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")


def _siblings(module: str) -> list[str]:
    files = (path.relative_to(PACKAGE.parent) for path in _path(module).parent.glob("[!_]*.py"))
    return [".".join(path.with_suffix("").parts) for path in files]


# Which libraries they rest on.


def _libraries(packages: set[str]) -> set[str]:
    """Those that provide the packages, and those of the project's own that they in turn rest on."""
    imported = {name for each in packages for name in _providers().get(each, [])}
    found: set[str] = set()
    waiting = list(map(_canonical, imported))
    while waiting:
        if (name := waiting.pop()) not in found | _SHAPE_NO_RESULT:
            found.add(name)
            waiting += _requirements(name) & _requirements("histoprog")
    return found


_providers = cache(metadata.packages_distributions)


@cache
def _version(library: str) -> str:
    """Without torch's +cpu or +cu126, since the plan and a GPU task may have different images."""
    return metadata.version(library).partition("+")[0]


@cache
def _requirements(library: str) -> set[str]:
    lines = (line for line in metadata.requires(library) or [] if "extra ==" not in line)
    declared = {_canonical(re.split(r"[^\w.-]", line)[0]) for line in lines}
    return declared | _LOADED_UNDECLARED.get(library, set())


def _canonical(library: str) -> str:
    return re.sub(r"[-_.]+", "-", library).lower()


def _sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
