"""What `clusters` sees beyond `composition`, and how its score is split among the patterns."""

import numpy as np
import pytest

from cohorts import CENTRES, feature_cohort, write_sheet
from histoprog.formats.atlas import Atlas
from histoprog.formats.model import FrozenArm
from histoprog.formats.predictions import Predictions
from histoprog.formats.summaries import TileSummaries
from histoprog.models.contributions import contributions
from outcomes import SURVIVAL
from stages import Run

UNUSED = np.linalg.svd(CENTRES).Vh[-1]
"""A direction in which no two patterns differ."""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The shares say nothing. Those who die early have every tile a little shifted."""
    home = tmp_path_factory.mktemp("shifted")
    rows = feature_cohort(home, 90, effect=0)
    for row in rows:
        shift = 0.4 * np.log(row["time"] / 15).clip(-2, 2) * UNUSED
        np.save(home / row["features"], np.load(home / row["features"]) + shift)
        del row["label"]
    sheet = write_sheet(home / "sheet.csv", rows)
    parameters = {"arms": "clusters,composition", "resolution": 0.2, "folds": 3}
    return Run(home / "run", sheet, **parameters).learn(refits=False)


def test_a_change_within_the_patterns_is_seen_by_clusters_and_not_by_their_shares(run):
    metrics = run.table("metrics").query("split == 'held_out' and metric == 'c_index'")
    found = metrics.set_index("arm").value
    assert found["clusters"] > 0.75
    assert abs(found["composition"] - 0.5) < 0.12


def test_the_contributions_add_up_to_the_score_and_blame_no_pattern_for_such_a_change(run):
    model = run.folder / "final" / "model"
    frozen, atlas = FrozenArm.read(model / "arms/clusters.json"), Atlas.read(model / "atlas.h5")
    summaries = TileSummaries(run.runner.gather("summarise-tiles/summary.h5"))
    view = summaries[frozen.row.view(frozen.atlas, None)]
    said = Predictions.read(run.folder / "final" / "predictions.json").rows
    keys = {specimen.patient_id: specimen.key for specimen in run.study.specimens}
    scores = {keys[row.patient_id]: row.score for row in said if row.arm == "clusters"}
    splits = [contributions(frozen, atlas, SURVIVAL, view[p], np.zeros(1)) for p in scores]
    patterns, appearance = np.array([(s.effects.sum(), s.appearance) for s in splits]).T
    assert len(splits) == 90
    assert patterns + appearance == pytest.approx(list(scores.values()), abs=1e-5)
    assert appearance.std() > 2 * patterns.std()
