"""Read a run's command line and look for its files as Nextflow does, but without starting it.

subworkflows/{inputs,parameters,planning,encoder,results}.nf do the same, in the same words.
"""

import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path

import yaml
from pydantic import JsonValue

from histoprog.encoders.table import CONFIG, WEIGHTS
from histoprog.errors import HistoprogError
from histoprog.pipeline.launcher import pipeline_folder
from histoprog.pipeline.parameters import Parameters
from histoprog.pipeline.study import Study, read_study

_LARGEST_HASHED = 20_000_000
_NF_CORE = re.compile(r"config_profile_\w+|max_(cpus|memory|time)")
_TABLES = ("slides", "predictions", "metrics", "comparisons", "controls")


def split_arguments(words: list[str]) -> tuple[dict[str, JsonValue], dict[str, str]]:
    """Return the parameters, and Nextflow's own options, which have one dash."""
    parameters: dict[str, JsonValue] = {}
    options, rest = {}, list(words)
    while rest:
        if not (word := rest.pop(0)).startswith("-"):
            raise HistoprogError(
                f'"{word}" belongs to no parameter. '
                "Put commas, and no spaces, between the items of a list."
            )
        name, joined, value = word.partition("=")
        if not joined and rest and not re.fullmatch(r"-[^ ]+", rest[0]):
            joined, value = "=", rest.pop(0)
        if name.startswith("--"):
            parameters[name[2:]] = value if joined else True
        else:
            options[name] = value
    return parameters, options


def asked_by(parameters: dict[str, JsonValue], options: dict[str, str]) -> dict[str, JsonValue]:
    """The command line outranks a `-params-file`, and that outranks the pipeline's profiles."""
    asked: dict[str, JsonValue] = {}
    config = (pipeline_folder() / "conf/profiles.config").read_text(encoding="utf-8")
    for name, body in re.findall(r"^    (\w+) \{$(.*?)^    \}$", config, re.MULTILINE | re.DOTALL):
        if name in options.get("-profile", "").split(","):
            asked |= dict(re.findall(r"^ +params\.(\w+) = '?(\w+)", body, re.MULTILINE))
            if re.search(r"\.(executor|enabled) =", body):
                # This machine's GPU says nothing of tasks in a container or on a cluster.
                asked.setdefault("device", "cpu")
    if path := options.get("-params-file"):
        try:
            asked |= yaml.safe_load(Path(path).read_text(encoding="utf-8").expandtabs())
        except (OSError, ValueError, TypeError, yaml.YAMLError) as error:
            raise HistoprogError(
                f"-params-file is {path}, but there is no JSON or YAML of parameters there."
            ) from error
    site = Path(options.get("-c") or options.get("-config") or "")
    text = site.read_text(encoding="utf-8") if site.is_file() else ""
    theirs = set(re.findall(r"params\.(\w+)", text)) - Parameters.model_fields.keys()
    return {
        name: value
        for name, value in (asked | parameters).items()
        if name not in theirs and not _NF_CORE.fullmatch(str(name))
    }


def is_remote(path: object) -> bool:
    return "://" in str(path)


def checked_study(asked: dict[str, JsonValue], scratch: Path) -> Study:
    """Its problems are all those that would keep a run from starting."""
    read = ("input", "clinical", "model", "atlas", "qc_review", "cluster_review")
    paths = {name: Path(str(v)) for name in read if (v := asked.get(name)) and v is not True}
    for name in paths:
        if is_remote(asked[name]):
            raise HistoprogError(
                f"--{name} is {asked[name]}, which only Nextflow can read. Check a local copy."
            )
        if name in ("input", "clinical") and not paths[name].is_file():
            raise HistoprogError(
                f"--{name} is {asked[name]}, but there is no file at {paths[name].absolute()}."
            )
    given = _given_files(paths)
    for name, path in given.items():
        (scratch / name).symlink_to(path.absolute())
    study = read_study(
        asked,
        paths.get("input"),
        paths.get("clinical"),
        scratch,
        earlier_encoders=_earlier_encoders(Path(str(asked.get("outdir") or "results"))),
    )
    folder = paths.get("input", Path()).absolute().parent
    study.problems += [*_missing_sources(study, folder), *_missing_weights(study)]
    if not study.problems:
        sources = [folder / each.path for each in study.mentions if not is_remote(each.path)]
        study.problems += _clashes(study, [*paths.values(), *given.values(), *sources])
    return study


def _earlier_encoders(outdir: Path) -> list[str]:
    records = (at / "pipeline_info/parameters.json" for at in (outdir, outdir / "unfinished"))
    studies = (json.loads(path.read_bytes()) for path in records if path.exists())
    return [each["encoder"] for each in studies if each["until"] != "qc"]


def _given_files(paths: dict[str, Path]) -> dict[str, Path]:
    """By the names under which the plan looks for them."""
    files = {name: paths[name] for name in paths.keys() & {"qc_review", "cluster_review"}}
    if (root := paths.get("model") or paths.get("atlas")) and root.is_dir():
        files |= {name: root / name for name in ("model.json", "atlas.h5", "arms", "regions")}
    elif root and "model" not in paths:
        files |= {"atlas.h5": root, "model.json": root.with_name("model.json")}
    return {name: path for name, path in files.items() if path.exists()}


def _missing_sources(study: Study, folder: Path) -> Iterator[str]:
    for mention in (each for each in study.mentions if not is_remote(each.path)):
        path, start = folder / mention.path, f"{mention.where} is {mention.path}, but"
        if not path.is_file():
            yield f"{start} there is no file at {path}. Paths are relative to the samplesheet."
        elif path.suffix.lower() == ".mrxs" and not path.with_suffix("").is_dir():
            yield (
                f"{start} its folder of pixels, {path.with_suffix('')}/, is missing. "
                "Keep the two together."
            )


def _missing_weights(study: Study) -> Iterator[str]:
    for option in ("weights", "texture_weights"):
        folder = getattr(study.parameters, option)
        absent = [name for name in (CONFIG, WEIGHTS) if folder and not Path(folder, name).is_file()]
        if absent and not is_remote(folder):
            yield (
                f"--{option} is {folder}, but that is no folder with {' and '.join(absent)}. "
                "Give the folder of the encoder's download."
            )


def _clashes(study: Study, inputs: list[Path]) -> Iterator[str]:
    """What the run would destroy."""
    outdir = Path(study.parameters.outdir).absolute()
    manifest = outdir / "pipeline_info/published.txt"
    lines = manifest.read_text(encoding="utf-8").splitlines() if manifest.exists() else []
    stamps = {outdir / name: stamp for stamp, _, name in (line.partition(" ") for line in lines)}
    ours = {path for path, stamp in stamps.items() if path.is_file() and _stamp(path) == stamp}
    names = ["report.html", *(f"{table}.csv" for table in _TABLES)]
    for name in study.file_names.values():
        names += [f"features/{name}.h5", f"qc/{name}.jpg", f"maps/{name}.geojson"]
    for path in sorted({*stamps, *(outdir / name for name in names)} - ours):
        if path.exists():
            yield (
                f"{path} is not as histoprog wrote it, and would be overwritten. "
                "Move it, or choose another --outdir."
            )
    doomed = {path.resolve() for path in ours}
    for path in dict.fromkeys(inputs) if doomed else ():
        if path.resolve() in doomed:
            yield (
                f"{path} is an input, and also a result that this run would replace. "
                "Choose another --outdir."
            )


def _stamp(path: Path) -> str:
    size = path.stat().st_size
    large = size > _LARGEST_HASHED
    return str(size) if large else hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest()
