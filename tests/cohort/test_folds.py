from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from histoprog.cohort.folds import assign_folds
from histoprog.endpoints.classes import ClassEndpoint
from histoprog.endpoints.survival import SurvivalEndpoint
from histoprog.formats.cohort import Specimen

SPECIMENS = [Specimen(key=str(n), slide_id=str(n), patient_id=f"P{n % 100}") for n in range(140)]
ENDPOINTS = [
    SurvivalEndpoint("survival", {f"P{n}": {"time": n, "event": n < 10} for n in range(100)}),
    ClassEndpoint("subtype", {str(n): "rare" if 50 <= n < 65 else "common" for n in range(140)}),
]


@given(st.integers(0, 2**31 - 1))
def test_every_fold_has_its_share_of_patients_events_and_labels(seed):
    folds = assign_folds(SPECIMENS, ENDPOINTS, 5, seed)
    assert Counter(folds.values()) == dict.fromkeys("12345", 20)
    assert Counter(folds[f"P{n}"] for n in range(10)) == dict.fromkeys("12345", 2)
    assert Counter(folds[f"P{n}"] for n in range(50, 65)) == dict.fromkeys("12345", 3)


@given(st.permutations(SPECIMENS))
def test_folds_owe_nothing_to_the_order_of_rows(shuffled):
    assert assign_folds(shuffled, ENDPOINTS, 5, 0) == assign_folds(SPECIMENS, ENDPOINTS, 5, 0)


def test_another_seed_gives_other_folds():
    assert assign_folds(SPECIMENS, ENDPOINTS, 5, 0) != assign_folds(SPECIMENS, ENDPOINTS, 5, 1)
