"""Apply one fold's attention arms to the slides that it holds out, and draw their attention."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from histoprog.formats.embeddings import Embeddings, embeddings_of
from histoprog.formats.files import make_folders
from histoprog.formats.masks import Mask
from histoprog.formats.model import FrozenArm
from histoprog.formats.pictures import read_picture, write_picture
from histoprog.formats.predictions import read_attention, read_attention_coords
from histoprog.formats.study import Scoring
from histoprog.pipeline.stage import KEPT_FEATURES, FromEvery, FromOwn, Job, Stage, Tasks
from histoprog.progress import progress, working

if TYPE_CHECKING:
    from histoprog.pipeline.study import Study


class ScoreMilJob(Job, Scoring):
    arms: list[str]
    device: str


def plan(study: "Study") -> Tasks:
    arms, device = study.given.attention_arms, study.parameters.device
    adjusted = any(study.given.arms[arm].covariates for arm in arms)
    for fold in study.folds if study.has_models and arms else ():
        cohort = study.cohort(fold.specimens)
        cohort["covariates"] = study.clinical.covariates if adjusted else {}
        yield fold.id, ScoreMilJob(**cohort, fold=fold.name, arms=arms, device=device)


def run(
    job: ScoreMilJob,
    models: Annotated[Path, FromOwn("train-mil/model")],
    features: Annotated[Path, FromEvery(KEPT_FEATURES)],
    masks: Annotated[Path, FromEvery("qc/masks")],
    out: Path,
) -> None:
    from histoprog.devices import choose_device
    from histoprog.endpoints import endpoints_named
    from histoprog.models.attention import score_arms
    from histoprog.models.scoring import collect

    own = [specimen for specimen in job.admitted if specimen.fold == job.fold]
    files, attention = embeddings_of(own, features), out / "attention"
    paths = [next(models.glob(f"*/arms/{arm}.json")) for arm in job.arms]
    arms = {path: FrozenArm.read(path) for path in paths}
    endpoints = endpoints_named(arms[paths[0]].kinds)
    make_folders(out, "attention", "heatmaps")
    with working("Scoring"):
        entries = score_arms(arms, endpoints, job, files, choose_device(job.device), attention)
        collect(job, list(arms.values()), entries).write(out / "predictions.json")
    draw_heatmaps(attention, files, masks, out / "heatmaps")


def draw_heatmaps(attention: Path, files: dict[str, Embeddings], masks: Path, out: Path) -> None:
    from histoprog.report.tile_maps import draw_attention

    for path in progress(sorted(masks.glob("*/*.h5")), "Drawing"):
        if (weights := attention / path.name).exists():
            overview, slide = read_picture(path.with_suffix(".jpg")), Mask.read(path).header
            coords, side = read_attention_coords(weights), files[path.stem].header.side or 0
            picture = draw_attention(overview, slide, coords, side, read_attention(weights))
            write_picture(out / f"{path.stem}.jpg", picture)


STAGE = Stage(plan, run, outputs=("predictions.json", "attention", "heatmaps"))
