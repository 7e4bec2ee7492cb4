"""Small simulated studies, cross-validated in memory by the pipeline's own learners.

Each has real structure in its tiles. At an `effect` of 0, its outcomes owe nothing to them.
"""

import tempfile
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from pathlib import Path

import cv2
import numpy as np

from histoprog.atlas.composition import log_ratios, memberships
from histoprog.atlas.discovery import discover
from histoprog.cohort.folds import assign_folds
from histoprog.dover.labeller import weak_labels
from histoprog.dover.network import relevance_of, to_images
from histoprog.dover.patches import PATCH_PX
from histoprog.dover.training import descend, split_by_patient
from histoprog.endpoints import outcomes_of
from histoprog.endpoints.survival import SurvivalEndpoint
from histoprog.evaluation.refitting import refit
from histoprog.formats.cohort import DEVELOPMENT, Specimen
from histoprog.formats.embeddings import Embeddings, EmbeddingsHeader, Origin
from histoprog.formats.model import MilSettings
from histoprog.formats.predictions import Prediction
from histoprog.formats.regions import NucleiSettings, RegionSettings
from histoprog.formats.settings import AtlasSettings, EvaluationSettings
from histoprog.formats.study import Analysis
from histoprog.formats.summaries import TileSummary
from histoprog.models.arms import ARMS
from histoprog.models.bags import Slide
from histoprog.models.fitting import regress
from histoprog.models.training import train
from histoprog.nuclei.features import FEATURES
from histoprog.nuclei.measurement import describe_tile
from histoprog.simulate.regions import LAYOUT_MPP, GradedPatient, Region, render, vary_staining
from histoprog.simulate.tissue import MPP

PATIENTS, PATTERNS, ORIGIN = 100, 8, Origin(width=16)
NAMES = [f"P{number:03}" for number in range(PATIENTS)]
TINY_ATTENTION = {"mil_width": 8, "mil_epochs": 2}
TINY_REGIONS = {"region_width": "4", "region_depth": "3", "region_steps": 10}
CORE_TILES = [Region.INFORMATIVE] * 2 + [Region.DECOY] * 2


def draw_tiles(rng):
    """Yield each patient's share of the first pattern, and their tiles."""
    centres = 2 * rng.normal(size=(PATTERNS, ORIGIN.width))
    for _ in NAMES:
        patterns = rng.choice(PATTERNS, rng.integers(5, 30), p=rng.dirichlet([0.7] * PATTERNS))
        noise = rng.normal(size=(len(patterns), ORIGIN.width))
        yield np.mean(patterns == 0), centres[patterns] + noise


def draw_follow_up(rng, log_hazard):
    death, last_seen = rng.exponential(24 / np.exp(log_hazard)), rng.uniform(6, 72)
    return {"time": np.ceil(min(death, last_seen)), "event": bool(death <= last_seen)}


@cache
def painted_tiles():
    """Every study shares these: each patient's grade, and their tiles' nuclei and pixels."""
    rng, side = np.random.default_rng(0), PATCH_PX // LAYOUT_MPP
    grades, features, pixels = rng.normal(size=(PATIENTS, 2)), [], []
    for grade, decoy in grades:
        patient = GradedPatient(cohort="", kind="core", slides=[], grade=grade, decoy_grade=decoy)
        staining = vary_staining(rng)
        for region in CORE_TILES:
            layout = np.full((side, side), region, np.uint8)
            tile = render(layout, {1: "fibrous", 2: "granular"}, patient, staining, rng)
            features.append(describe_tile(tile, MPP, NucleiSettings(nuclear_features="paper")))
            pixels.append(cv2.resize(tile, (PATCH_PX, PATCH_PX), interpolation=cv2.INTER_AREA))
    return grades[:, 0], np.array(features), np.array(pixels)


@dataclass
class Study:
    seed: int
    effect: float
    """The log hazard per SD of what the image shows."""
    clinical_effect: float = 0
    """The same of a covariate, which the image partly shows too."""
    painted: bool = False
    endpoint: SurvivalEndpoint = field(init=False)

    def __post_init__(self):
        rng = np.random.default_rng(self.seed)
        shown, self.tiles = zip(*draw_tiles(rng), strict=True)
        shown = painted_tiles()[0] if self.painted else np.array(shown)
        shown = (shown - shown.mean()) / shown.std()
        self.covariates = np.random.default_rng([self.seed, 1]).normal(size=(PATIENTS, 2))
        self.covariates[:, 0] = 0.8 * self.covariates[:, 0] + 0.6 * shown
        risks = self.effect * shown + self.clinical_effect * self.covariates[:, 0]
        follow_ups = map(partial(draw_follow_up, rng), risks)
        self.endpoint = SurvivalEndpoint("survival", dict(zip(NAMES, follow_ups, strict=True)))
        people = [Specimen(key=name, slide_id=name, patient_id=name) for name in NAMES]
        fold_of = assign_folds(people, [self.endpoint], 5, self.seed)
        self.folds = np.array([fold_of[name] for name in NAMES])
        self.specimens = [s.model_copy(update={"fold": fold_of[s.key]}) for s in people]
        self.truth = self.endpoint.truth(people)

    @cached_property
    def counts(self):
        """By fold, each patient's tiles in the clusters of that fold's atlas."""
        counts = {}
        for fold in np.unique(self.folds).tolist():
            training = np.vstack([self.tiles[row] for row in np.flatnonzero(self.folds != fold)])
            atlas = discover(training, ORIGIN, fold, AtlasSettings(seed=self.seed))
            counts[fold] = np.array([memberships(atlas, own).sum(axis=0) for own in self.tiles])
        return counts

    def refits(self):
        def summary(tiles, counts):
            unranked = np.empty(0), np.empty((0, len(counts)))
            mean = TileSummary(ORIGIN, len(tiles), len(tiles), tiles.sum(axis=0), *unranked)
            return TileSummary(ORIGIN, len(tiles), len(tiles), counts, *unranked, mean)

        views = {
            fold: dict(zip(NAMES, map(summary, self.tiles, counts), strict=True))
            for fold, counts in self.counts.items()
        }
        job = Analysis(
            specimens=self.specimens,
            outcomes=outcomes_of([self.endpoint]),
            settings=EvaluationSettings(seed=self.seed),
        )
        return refit(
            job,
            "clusters",
            ARMS["clusters"],
            self.endpoint,
            views,
            range(job.settings.permutations),
            [],
        )

    def predictions(self, arm):
        learn = self._attention if ARMS[arm].attention else self._regression
        for fold in np.unique(self.folds).tolist():
            scores = learn(arm, fold)
            median = np.median(scores[self.folds != fold])
            for row in np.flatnonzero(self.folds == fold):
                yield Prediction(
                    cohort=DEVELOPMENT,
                    split="held_out",
                    task="survival",
                    arm=arm,
                    fold=fold,
                    patient_id=NAMES[row],
                    score=scores[row],
                    risk_group="high" if scores[row] > median else "low",
                )

    def _regression(self, name, fold):
        arm, training = ARMS[name], self.folds != fold
        describe = {
            None: lambda: np.empty((PATIENTS, 0)),
            "clusters": lambda: log_ratios(self.counts[fold], "adaptive", soft=True),
            "embeddings": lambda: np.array([own.mean(axis=0) for own in self.tiles]),
            "nuclei": lambda: self._hottest_nuclei(training),
        }
        free = self.covariates.shape[1] * arm.covariates
        parts = [describe[part.described_by]() for part in reversed(arm.parts)]
        x, clusters = (
            np.hstack([self.covariates[:, :free], *parts]),
            parts[-1].shape[1] * arm.needs_atlas,
        )
        model = regress(
            self.endpoint, arm, x[training], self.truth[training], self.seed, free, clusters
        )
        return model(x)[:, 0]

    def _hottest_nuclei(self, training):
        """The network is taken at its last step, and all tissue counts as familiar."""
        _, features, pixels = painted_tiles()
        settings, each = RegionSettings(seed=self.seed, **TINY_REGIONS), len(CORE_TILES)
        rows, patient = training.repeat(each), np.arange(training.sum()).repeat(each)
        labels = weak_labels(features[rows], FEATURES, patient, self.truth[training], settings)
        rng = np.random.default_rng(self.seed)
        examples, _ = split_by_patient(pixels[rows], labels, patient, rng)
        *_, (_, network) = descend(examples, settings.sizes[0], settings, True, "cpu")
        network.requires_grad_(False)
        parts = (to_images(part, network.device) for part in np.array_split(pixels, 25))
        heat = np.concatenate([relevance_of(network(part)).mean(dim=(1, 2)) for part in parts])
        return features[each * np.arange(PATIENTS) + heat.reshape(-1, each).argmax(axis=1)]

    def _attention(self, arm, fold):
        rows = np.flatnonzero(self.folds != fold)
        settings, bags = MilSettings(seed=self.seed, **TINY_ATTENTION), self._bags
        training = [bags[row] for row in rows]
        model, _ = train(
            ARMS[arm].attention, training, self.endpoint, self.truth[rows], settings, "cpu"
        )
        return np.array([model(bag)[0][0] for bag in bags])

    @cached_property
    def _bags(self):
        self._folder, header = tempfile.TemporaryDirectory(), EmbeddingsHeader(origin=ORIGIN)
        paths = (Path(self._folder.name) / f"{name}.h5" for name in NAMES)
        each = zip(paths, self.tiles, strict=True)
        return [[Slide.of(Embeddings.write(path, header, [(x, None)]))] for path, x in each]
