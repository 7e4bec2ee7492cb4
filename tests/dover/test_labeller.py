import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import roc_auc_score

from histoprog.cohort.follow_up import Survival
from histoprog.dover.labeller import auc_by_patient, fit_discriminant, mrmr, weak_labels
from histoprog.formats.regions import Labeller, RegionSettings
from histoprog.models.tuning import TooLittleDataError, standardise

TILES = 10
NAMES = [f"feature {number}" for number in range(40)]


def label(died, shift=0.0, seed=0, quirks=0.0):
    """Feature 3 shows the outcome in each patient's even tiles. Quirks mark a whole patient."""
    rng = np.random.default_rng(seed)
    patient = np.arange(len(died)).repeat(TILES)
    features = rng.standard_normal((len(patient), len(NAMES)))
    features += quirks * rng.standard_normal((len(died), len(NAMES)))[patient]
    features[::2, 3] += shift * (died[patient[::2]] - 0.5)
    outcome = Survival(np.where(died, 1.0, 9.0), died)
    return weak_labels(features, NAMES, patient, outcome, RegionSettings(horizon=5, seed=seed))


def label_by_time(time, event, horizon=None):
    features = np.random.default_rng(0).standard_normal((len(time), len(NAMES)))
    outcome = Survival(np.array(time, float), np.array(event, bool))
    return weak_labels(
        features, NAMES, np.arange(len(time)), outcome, RegionSettings(horizon=horizon)
    )


def test_tiles_that_show_the_outcome_are_relevant_and_the_rest_by_chance():
    labels = label(np.arange(100) < 50, shift=6)
    assert labels.labeller.features[0] == "feature 3"
    assert labels.labeller.beats_chance
    assert labels.relevant[::2].mean() > 0.97
    assert labels.relevant[1::2].mean() == pytest.approx(0.5, abs=0.07)


def test_rare_events_are_not_all_called_wrong():
    labels = label(np.arange(200) < 20, shift=2)
    assert labels.relevant[labels.died].mean() > 0.55


def test_patients_who_can_only_be_memorised_give_chance_labels():
    labellers = [label(np.arange(40) < 20, quirks=3, seed=seed).labeller for seed in range(10)]
    assert np.mean([each.auc for each in labellers]) == pytest.approx(0.5, abs=0.08)
    assert np.mean([each.relevant_share for each in labellers]) == pytest.approx(0.5, abs=0.08)
    assert sum(each.beats_chance for each in labellers) <= 2


def test_the_horizon_splits_patients_and_leaves_out_those_censored_before_it():
    labels = label_by_time([4, 4, 5, 5, 6] * 5, [1, 0, 1, 0, 1] * 5, horizon=5)
    assert labels.labelled[:5].tolist() == [True, False, True, True, True]
    assert labels.died[:5].tolist() == [True, False, False, False, False]
    assert not labels.relevant[~labels.labelled].any()
    assert labels.labeller.patients_unlabelled == 5


def test_without_a_horizon_the_split_is_the_median_event():
    labels = label_by_time([*range(1, 13), 50, 60, 70], [1] * 12 + [0] * 3)
    assert labels.labeller.split_time == 6.5


@pytest.mark.parametrize(
    ("event", "horizon", "message"),
    [(1, 3, "2 had an event.*a later --horizon"), (1, 19, "an earlier"), (0, None, "No training")],
)
def test_too_few_patients_in_a_class_is_explained(event, horizon, message):
    with pytest.raises(TooLittleDataError, match=message):
        label_by_time(range(1, 21), [event] * 20, horizon)


def test_the_labeller_survives_storage(tmp_path):
    labeller = label(np.arange(20) < 10).labeller
    labeller.write(tmp_path / "labeller.json")
    assert Labeller.read(tmp_path / "labeller.json") == labeller


def test_discriminant_agrees_with_scikit_learn_at_equal_priors():
    rng = np.random.default_rng(0)
    died = np.arange(4000) < 2000
    x = rng.standard_normal((4000, 3)) @ rng.uniform(0, 1, (3, 3)) + rng.standard_normal((4000, 3))
    x[died] += [1, 0.5, 0]
    columns, log_odds = fit_discriminant(x, np.arange(4000), died, most=3)
    expected = LinearDiscriminantAnalysis().fit(x, died).decision_function(x)
    assert log_odds(x[:, columns])[:, 0] == pytest.approx(expected, abs=0.03)


def test_mrmr_prefers_a_weaker_new_feature_to_an_echo_of_the_best():
    rng = np.random.default_rng(0)
    died = np.arange(20_000) % 2 == 0
    best, new, noise = rng.standard_normal((3, len(died))) + np.outer([0.5, 0.45, 0], died)
    echo = best + 0.2 * rng.standard_normal(len(died))
    standard = standardise(np.column_stack([noise, echo, best, new]))[0]
    assert mrmr(standard, died, independent=50, most=2) == [2, 3]


def test_mrmr_passes_over_constants_and_copies():
    died = np.arange(20) < 10
    signal = died + np.linspace(0, 1, 20)
    standard = standardise(np.column_stack([np.ones(20), signal, signal]))[0]
    assert mrmr(standard, died, independent=20, most=3) in ([1], [2])


def test_tile_auc_counts_each_patient_once():
    rng = np.random.default_rng(0)
    patient = rng.integers(12, size=200)
    died, scores = patient < 5, rng.integers(6, size=200).astype(float)
    expected = roc_auc_score(died, scores, sample_weight=1 / np.bincount(patient)[patient])
    assert auc_by_patient(scores, died, patient, rng)[0] == pytest.approx(expected)


def test_copies_of_tiles_do_not_narrow_the_interval():
    tiles = np.random.default_rng(0).standard_normal(30), np.arange(30) < 12, np.arange(30)
    once = auc_by_patient(*tiles, np.random.default_rng(1))
    copied = auc_by_patient(*(each.repeat(20) for each in tiles), np.random.default_rng(1))
    assert copied == pytest.approx(once)
