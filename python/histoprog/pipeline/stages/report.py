"""Write the report, its figures and the pages for review, from whichever parts the study has."""

from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Annotated

from histoprog.formats.cohort import FINAL, Outcomes, key_of
from histoprog.formats.study import Reported
from histoprog.pipeline.stage import STUDY, From, FromEvery, Job, Parts, Stage, Tasks
from histoprog.progress import working

if TYPE_CHECKING:
    from histoprog.pipeline.study import Study

_SAYS_NOTHING = ("samplesheet", "sheet", "input", "slides", "data")
_PARTS = Parts(
    From("atlas/atlas.h5", of=FINAL),
    FromEvery(
        *("find-cores/array", "tile/overlays", "pretrain/loss.json", "prepare-viewer/zoom"),
        *("register/registration", "register/sections.json", "summarise-qc/qc_summary.json"),
        *("apply-review/artefacts.json", "learn-regions/regions"),
        *("map-regions/maps", "map-regions/mapped.json", "map-regions/extremes.h5"),
        *("score-mil/attention", "score-mil/heatmaps", "evaluate/evaluation.json"),
        *(f"describe-clusters/{name}.json" for name in ("clusters", "effects", "umap")),
        *("map-clusters/cluster_maps", "map-clusters/gallery.h5", "map-clusters/assignments.h5"),
        *("compare-regions/hot_and_cold.json", "compare-cells/cells.json"),
    ),
)


class ReportJob(Job, Reported):
    """That of a run that stops early holds no outcome, since its pages are for review."""


def plan(study: "Study") -> Tasks:
    from histoprog.cohort.sheet import CoreRow

    parameters, card = study.parameters, study.given.card
    blind = (
        {"outcomes": Outcomes(), "covariates": {}, "subgroups": {}, "labels": {}}
        if parameters.until
        else {}
    )
    job = ReportJob(
        **study.design | blind,
        title=parameters.title or _named_after(parameters.input or ""),
        parameters=parameters.reported,
        notes=study.notes,
        dropped=study.dropped,
        lists=study.lists,
        arrays={key_of(r.array): r.array for r in study.rows.values() if isinstance(r, CoreRow)},
        decisions=study.reviews.decisions,
        remarks=study.reviews.remarks,
        review=study.reviews.clusters,
        shown=study.shown,
        most_shown=len(study.specimens) if parameters.show_slides else parameters.show_count,
        unknown_unit=study.unknown_unit,
        columns=study.columns,
        learned_from=card.columns if card else study.columns,
        given="model" if card else "atlas" if study.given.has_atlas else None,
    )
    yield STUDY, job


def _named_after(sheet: str) -> str:
    """The samplesheet's name, or its folder's if that says more."""
    path = PurePath(sheet)
    names = (name for name in (path.stem, path.parent.name) if name.strip("."))
    return next((n for n in names if n.casefold() not in _SAYS_NOTHING), "Prognosis study")


def run(job: ReportJob, parts: Annotated[Path, _PARTS], out: Path) -> None:
    from histoprog.endpoints import endpoints_of
    from histoprog.report.findings import Findings
    from histoprog.report.page import write_report

    with working("Drawing"):
        write_report(Findings.read(job, endpoints_of(job.outcomes), parts), out)


STAGE = Stage(plan, run, outputs=("report.html", "figures", "pages", "summary.txt"))
