"""The stages that `--model` runs, called one after another for `predict`."""

import io
import json
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Concatenate, ParamSpec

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

Options = ParamSpec("Options")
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

    def _call(
        self,
        stage: Callable[Concatenate[Any, Options], None],
        jobs: Jobs,
        *unnamed: Options.args,
        **options: Options.kwargs,
    ) -> None:
        if job := jobs.get(stage.__name__.replace("_", "-")):
            text = json.dumps(json.loads(job) | {"left_out": self.left_out})
            stage(io.BytesIO(text.encode()), *unnamed, **options)

    def _folder(self, batch: Batch) -> Path:
        return self.at / "batches" / batch.id

    def run(self, local_weights: Path | None, out: Path) -> PatientReport:
        at, card, (fold,) = self.at, self.study.given.card, self.plan.folds
        assert card
        self._call(weights, self.plan.jobs, local=local_weights, out=at / "weights")
        for batch in self.plan.batches:
            self._measure(batch)
        # A training slide may be scored here, with a warning, since nothing is evaluated.
        job = TallyJob.model_validate_json(self.plan.jobs["tally"])
        lenient = {"tally": job.model_copy(update={"trained_on": []}).model_dump_json()}
        self._call(
            tally,
            lenient,
            statuses=at / "statuses",
            samples=at / "samples",
            nuclei=at / "counts",
            out=at,
        )
        counted = Tally.read(at / "tally.json")
        if reasons := list(unusable(self.study, card, counted)):
            return declined(self.study, counted, reasons)
        self.left_out = counted.unusable
        self._link(self.model, "models/1")
        self._link(self.model / "atlas.h5", "atlases/1.h5")
        if "regions" in fold.given:
            self._link(self.model / "regions", "regions/1")
        for batch in self.plan.batches:
            self._summarise(batch)
        dropped = (TileCounts.read(path).tiles for path in at.glob("artefacts/*.json"))
        artefacts = sum(sum(each.values()) for each in dropped)
        if reasons := list(unusable(self.study, card, counted, artefacts)):
            return declined(self.study, counted, reasons)
        regressions = at / "scored/regressions.json"
        self._call(score, fold.jobs, model=self.model, profiles=at / "profiles", out=regressions)
        self._call(
            attend, fold.jobs, models=at / "models", features=at / "features", out=at / "scored"
        )
        scored = [Predictions.read(path) for path in sorted(at.glob("scored/*.json"))]
        report = explain(self.study, self.model, counted, scored, Profiles(at / "profiles"))
        drawn = (
            [] if report.declined else [n for b in self.plan.batches for n in self._draw(b, out)]
        )
        return report.model_copy(update={"maps": drawn})

    def _measure(self, batch: Batch) -> None:
        own, jobs, threads = self._folder(batch), batch.jobs, self.threads
        slides, masks, tiled = own / "slides", own / "masks", own / "tiled"
        _stage(slides, batch.paths)
        self._call(qc, jobs, slides=slides, out=masks, threads=threads)
        self._call(tile, jobs, masks=masks, out=tiled)
        self._call(
            embed,
            jobs,
            slides=slides,
            tiles=tiled / "tiles",
            statuses=tiled / "statuses",
            weights=self.at / "weights",
            out=own,
            threads=threads,
        )
        self._call(import_features, jobs, files=slides, masks=masks, out=own)
        self._call(nuclei, jobs, slides=slides, masks=masks, out=own)
        self._call(sample, jobs, features=own / "features", out=self.at / f"samples/{batch.id}.h5")
        latest = own if (own / "statuses").exists() else tiled
        self._link(latest / "statuses", f"statuses/{batch.id}")
        self._link(own / "counts.json", f"counts/{batch.id}.json")

    def _summarise(self, batch: Batch) -> None:
        own, jobs, regions = self._folder(batch), batch.jobs, self.at / "regions"
        measured = {name: own / name for name in ("features", "nuclei", "patches")}
        self._call(screen, jobs, atlas=self.model / "atlas.h5", **measured, out=own / "screened")
        kept = own / "screened" if "screen" in jobs else own
        self._link(kept / "features", f"features/{batch.id}")
        self._link(kept / "artefacts.json", f"artefacts/{batch.id}.json")
        tiles = {"features": kept / "features", "nuclei": kept / "nuclei", "regions": regions}
        slides = {"slides": own / "slides", "masks": own / "masks"}
        self._call(maps, jobs, **slides, **tiles, out=own, threads=self.threads)
        learned = {"scores": own / "scores", "atlases": self.at / "atlases"}
        self._call(profile, jobs, **tiles, **learned, out=self.at / f"profiles/{batch.id}.h5")

    def _draw(self, batch: Batch, out: Path) -> Iterator[str]:
        own, jobs = self._folder(batch), batch.jobs
        pictures = {name: own / name for name in ("features", "masks", "crops")}
        self._call(illustrate, jobs, atlas=self.model / "atlas.h5", **pictures, out=own)
        attended = {"features": self.at / "features" / batch.id, "attention": self.at / "scored"}
        self._call(heatmaps, jobs, **attended, masks=own / "masks", out=own / "heatmaps")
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
