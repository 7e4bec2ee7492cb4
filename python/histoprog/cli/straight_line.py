"""The stages that `--model` runs, called one after another for `predict`."""

import io
import json
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from histoprog.artefacts.jobs import TallyJob
from histoprog.artefacts.patient import PatientReport
from histoprog.artefacts.plan import Batch, Jobs
from histoprog.artefacts.predictions import Predictions
from histoprog.artefacts.profiles import Profiles
from histoprog.artefacts.tally import Tally, TileCounts
from histoprog.cli.attend import attend
from histoprog.cli.embed import embed
from histoprog.cli.heatmaps import heatmaps
from histoprog.cli.illustrate import illustrate
from histoprog.cli.import_features import import_features
from histoprog.cli.maps import maps
from histoprog.cli.nuclei import nuclei
from histoprog.cli.profile import profile
from histoprog.cli.qc import qc
from histoprog.cli.sample import sample
from histoprog.cli.score import score
from histoprog.cli.screen import screen
from histoprog.cli.tally import tally
from histoprog.cli.tile import tile
from histoprog.cli.weights import weights
from histoprog.patient.results import declined, explain, unusable
from histoprog.planning.schedule import plan_study
from histoprog.planning.study import Study

_MAPS = {"cluster_maps": "clusters", "maps": "relevance", "heatmaps": "attention"}


def _stage(folder: Path, paths: list[str]) -> None:
    """Write only a layout, which sends `staged` to each file where it lies with its companions."""
    layouts = {number: {"name": path, "files": {}} for number, path in enumerate(paths, 1)}
    (folder / "1").mkdir(parents=True)
    (folder / "1" / "patient.layout.json").write_text(json.dumps(layouts))


class StraightLine:
    """Each batch works in a folder of its own, and cohort stages find links to its outputs."""

    def __init__(self, study: Study, model: Path, scratch: Path, threads: int) -> None:
        self.study, self.plan, self.model = study, plan_study(study), model.absolute()
        self.at, self.threads = scratch, threads
        self.left_out: list[str] = []

    def _call(self, stage: Callable[..., None], jobs: Jobs, *arguments: object) -> None:
        if job := jobs.get(stage.__name__.replace("_", "-")):
            text = json.dumps(json.loads(job) | {"left_out": self.left_out})
            stage(io.BytesIO(text.encode()), *arguments)

    def run(self, local_weights: Path | None, out: Path) -> PatientReport:
        at, card, (fold,) = self.at, self.study.given.card, self.plan.folds
        assert card
        self._call(weights, self.plan.jobs, local_weights, at / "weights")
        for batch in self.plan.batches:
            self._measure(batch, at / "batches" / batch.id)
        # A training slide may be scored here, with a warning, since nothing is evaluated.
        job = TallyJob.model_validate_json(self.plan.jobs["tally"])
        lenient = {"tally": job.model_copy(update={"trained_on": []}).model_dump_json()}
        self._call(tally, lenient, at / "statuses", at / "samples", at / "counts", at)
        counted = Tally.read(at / "tally.json")
        if reasons := list(unusable(self.study, card, counted)):
            return declined(self.study, counted, reasons)
        self.left_out = counted.unusable
        self._link(self.model, "models/1")
        self._link(self.model / "atlas.h5", "atlases/1.h5")
        if "regions" in fold.given:
            self._link(self.model / "regions", "regions/1")
        for batch in self.plan.batches:
            self._summarise(batch, at / "batches" / batch.id)
        dropped = (
            TileCounts.read(path).tiles for path in at.glob("batches/*/screened/artefacts.json")
        )
        artefacts = sum(sum(each.values()) for each in dropped)
        if reasons := list(unusable(self.study, card, counted, artefacts)):
            return declined(self.study, counted, reasons)
        self._call(score, fold.jobs, self.model, at / "profiles", at / "scored/regressions.json")
        self._call(attend, fold.jobs, at / "models", at / "features", at / "scored")
        scored = [Predictions.read(path) for path in sorted(at.glob("scored/*.json"))]
        report = explain(self.study, self.model, counted, scored, Profiles(at / "profiles"))
        drawn = (
            [] if report.declined else [n for b in self.plan.batches for n in self._draw(b, out)]
        )
        return report.model_copy(update={"maps": drawn})

    def _measure(self, batch: Batch, own: Path) -> None:
        jobs, slides, masks, tiled = batch.jobs, own / "slides", own / "masks", own / "tiled"
        _stage(slides, batch.paths)
        self._call(qc, jobs, slides, masks, self.threads)
        self._call(tile, jobs, masks, tiled)
        inputs = (slides, tiled / "tiles", tiled / "statuses", self.at / "weights")
        self._call(embed, jobs, *inputs, own, self.threads)
        self._call(import_features, jobs, slides, own, masks)
        self._call(nuclei, jobs, slides, masks, own)
        self._call(sample, jobs, own / "features", self.at / "samples" / f"{batch.id}.h5")
        latest = own if (own / "statuses").exists() else tiled
        self._link(latest / "statuses", f"statuses/{batch.id}")
        self._link(own / "counts.json", f"counts/{batch.id}.json")

    def _summarise(self, batch: Batch, own: Path) -> None:
        measured = (own / "features", own / "nuclei", own / "patches")
        self._call(screen, batch.jobs, self.model / "atlas.h5", *measured, own / "screened")
        kept = own / "screened" if "screen" in batch.jobs else own
        features, found, regions = kept / "features", kept / "nuclei", self.at / "regions"
        self._link(features, f"features/{batch.id}")
        inputs = (own / "slides", own / "masks", found, regions, features)
        self._call(maps, batch.jobs, *inputs, own, self.threads)
        learned = (own / "scores", self.at / "atlases", regions)
        self._call(
            profile, batch.jobs, features, found, *learned, self.at / f"profiles/{batch.id}.h5"
        )

    def _draw(self, batch: Batch, out: Path) -> Iterator[str]:
        own = self.at / "batches" / batch.id
        pictures = (own / "features", own / "masks")
        self._call(illustrate, batch.jobs, self.model / "atlas.h5", *pictures, own / "crops", own)
        attended = (self.at / "features" / batch.id, own / "masks", self.at / "scored")
        self._call(heatmaps, batch.jobs, *attended, own / "heatmaps")
        out.mkdir(parents=True, exist_ok=True)
        for folder, kind in _MAPS.items():
            for path in sorted(own.glob(f"{folder}/*")):
                name = f"{self.plan.file_names[path.stem][:200]}.{kind}{path.suffix}"
                shutil.copyfile(path, out / name)
                yield name

    def _link(self, source: Path, name: str) -> None:
        if source.exists():
            (self.at / name).parent.mkdir(exist_ok=True)
            (self.at / name).symlink_to(source)
