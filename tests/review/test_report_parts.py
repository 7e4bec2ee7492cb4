"""The report's colours, its choice of slides, and what it says where there is no estimate."""

import cv2
import numpy as np
import pytest
from scipy.spatial.distance import pdist

from cohorts import write_sheet
from histoprog.atlas.discovery import best_overlaps
from histoprog.endpoints.survival import SurvivalEndpoint
from histoprog.evaluation.risk_groups import risk_group_metrics
from histoprog.evaluation.scored import Scored
from histoprog.formats.atlas import ClusterSize
from histoprog.formats.cohort import key_of
from histoprog.formats.predictions import Prediction
from histoprog.report.palette import cluster_rgb
from histoprog.report.patterns import tree_of
from histoprog.report.wording import or_why, short_p
from stages import job, plan

# Viénot, Brettel and Mollon's, on linear RGB. The palette was chosen under another model.
VISIONS = {
    "normal": np.eye(3),
    "protan": [[0.11238, 0.88762, 0], [0.11238, 0.88762, 0], [0.00401, -0.00401, 1]],
    "deutan": [[0.29275, 0.70725, 0], [0.29275, 0.70725, 0], [-0.02234, 0.02234, 1]],
}


@pytest.mark.parametrize("vision", VISIONS)
def test_25_clusters_are_told_apart_by_colour_blind_readers(vision):
    linear = (np.array([cluster_rgb(cluster) for cluster in range(25)]) / 255) ** 2.2
    seen = np.clip(linear @ np.transpose(VISIONS[vision]), 0, 1).astype(np.float32)
    lab = cv2.cvtColor(seen[None], cv2.COLOR_LRGB2Lab)[0]
    # A difference of 2.3 in CIELAB is just noticeable.
    assert pdist(lab).min() > 3 * 2.3
    assert np.linalg.norm(np.diff(lab, axis=0), axis=1).min() > 20


@pytest.mark.parametrize(("folds", "cores"), [(0, 0), (2, 5)])
def test_the_viewer_shows_the_slides_behind_the_verdict(tmp_path, folds, cores):
    names = [f"core{n}" for n in range(200)] + [f"whole{n}" for n in range(20)]
    rows = {"slide": [f"{name}.svs" for name in names], "patient_id": names, "event": 1}
    rows |= {"time": range(1, 221), "cohort": ["development"] * 200 + ["external"] * 20}
    planned = plan(write_sheet(tmp_path / "sheet.csv", rows), folds=folds, show_count=10)
    shown = job(planned, "report")["shown"][:10]
    assert len(shown) == 10
    assert sum(key in map(key_of, names[:200]) for key in shown) == cores


def test_a_hazard_ratio_without_an_estimate_says_why():
    rows = [
        Prediction(
            **dict.fromkeys(["cohort", "task", "arm", "fold"], "a"),
            split="held_out",
            patient_id=str(number),
            score=number,
            risk_group="high" if number > 4 else "low",
        )
        for number in range(10)
    ]
    values = {str(n): {"time": 20 - n, "event": n > 4} for n in range(10)}
    *_, ratio = risk_group_metrics(Scored.join(SurvivalEndpoint("a", values), rows, []))
    assert or_why(ratio) == "not estimable: the low-risk group has no event"


def test_the_tree_puts_relatives_side_by_side():
    sizes = [ClusterSize(cluster=n, tiles=1, patients=1, largest_patient_share=1) for n in range(5)]
    tree = tree_of(np.array([[0], [10], [1], [12], [3]]), sizes)
    assert [0, 2, 4, 1, 3] in (tree.order, tree.order[::-1])
    assert tree.relatives[1] == [3, 4, 2]


def test_a_clusters_stability_is_its_best_jaccard_index():
    labels, again = np.array([0, 0, 0, 0, 1, 1, 2]), np.array([1, 1, 0, 0, 0, 2, 3])
    assert best_overlaps(labels, again) == [2 / 4, 1 / 2, 1]


@pytest.mark.parametrize(
    ("p", "floor", "written"),
    [(1 / 200, 1 / 200, "< 0.005"), (2 / 200, 1 / 200, "0.010"), (1 / 300, 1 / 300, "< 0.004")],
)
def test_a_p_value_at_its_floor_is_a_true_bound(p, floor, written):
    assert short_p(p, floor) == written
