import pandas as pd
import pytest

from cohorts import write_sheet
from stages import job, jobs, plan


@pytest.fixture
def planned(tmp_path):
    def planned(cells=(), columns=(), **parameters):
        rows = pd.DataFrame(
            {
                "slide": f"s{n}.svs",
                "patient_id": f"P{n:02}",
                "cohort": "development" if n < 20 else "abroad",
                "time": 10.0 + n,
                "event": n % 2,
                "age": 50 + n,
                "stage": "I" * (1 + n % 3),
                "site": f"S{n % 7}",
            }
            for n in range(25)
        ).astype(object)
        rows = rows.assign(**dict(columns))
        for place, value in dict(cells).items():
            rows.loc[place] = value
        return plan(write_sheet(tmp_path / "sheet.csv", rows), **parameters)

    return planned


def evaluated(plan):
    assert not plan.problems
    return job(plan, "evaluate")


@pytest.mark.parametrize(
    ("cells", "parameters", "words"),
    [
        ({(3, "age"): ">89"}, {"covariates": "age"}, 'row 5: "age" is ">89"'),
        ({}, {"covariates": "grade"}, 'needs a column "grade"'),
        ({}, {"covariates": "age,time"}, "which is the outcome"),
        ({}, {"covariates": "age", "time_column": "age"}, "which is the outcome"),
        ({(0, "grade"): "NA"}, {"covariates": "grade"}, "empty for everyone"),
        ({}, {"arms": "clinical"}, "--covariates"),
        ({}, {"subgroups": "stage=IV"}, "holds I, II, III"),
        ({}, {"subgroups": "age<old"}, "no number"),
        ({}, {"horizons": "12,soon"}, "--horizons is"),
        ({}, {"strata": "cancer"}, '--strata needs a column "cancer"'),
        ({}, {"model": "nowhere"}, "no model.json"),
        ({(0, "time_unit"): "moons"}, {}, "days, weeks"),
        ({(21, "slide"): "s1.svs", (21, "slide_id"): "x"}, {}, "same file"),
    ],
)
def test_a_mistake_is_named(planned, cells, parameters, words):
    assert words in planned(cells, **parameters).problems[0]


def test_a_training_patient_in_an_external_cohort_is_refused(planned):
    problems = planned({(21, "patient_id"): "P01", (21, "time"): 11}).problems
    assert '"cohort" of patient P01 differs' in problems[0]


def test_covariates_are_numbers_or_categories_however_they_are_typed(planned):
    cells = {
        (0, "age"): "50,5",
        (1, "age"): "NA",
        (1, "stage"): "ii",
        (2, "stage"): "[Discrepancy]",
    }
    covariates = evaluated(planned(cells, covariates="age, Stage"))["covariates"]
    assert (covariates["age"]["P00"], covariates["stage"]["P01"]) == (50.5, "II")
    assert ("P01" in covariates["age"], "P02" in covariates["stage"]) == (False, False)


def test_a_patient_may_have_slides_from_two_sites(planned):
    twice = {(2, "patient_id"): "P00", (2, "time"): 10}
    assert evaluated(planned(twice))["sites"]["P00"] == "S0 + S2"


def test_no_fold_learns_from_a_covariate_that_it_holds_out(planned):
    for regression in jobs(planned(covariates="age"), "regression").values():
        fit = regression["training"]
        assert set(fit["covariates"]["age"]) == set(
            fit["outcomes"]["endpoints"]["survival"]["values"]
        )


def test_an_edited_age_changes_no_job_of_a_slide_an_atlas_or_a_network(planned):
    before, after = (
        planned({(0, "age"): a}, covariates="age", arms="clusters,clam") for a in (1, 2)
    )
    changed = {stage for stage, tasks in before.tasks.items() if tasks != after.tasks[stage]}
    assert changed == {"regression", "permutation-test", "evaluate", "describe-clusters", "report"}


def test_subgroups_are_levels_unions_or_ranges(planned):
    found = evaluated(planned(subgroups="stage, stage=i|II, age>=72, age"))["subgroups"]
    assert {name: len(patients) for name, patients in found.items()} == {
        "stage=I": 9,
        "stage=II": 8,
        "stage=III": 8,
        "stage=i|II": 17,
        "age>=72": 3,
        "age<=62": 13,
        "age>62": 12,
    }


def test_an_external_cohort_in_days_is_stopped_until_the_units_are_declared(planned):
    days = {(n, "time"): 30.4375 * (10 + n) for n in range(20, 25)}
    (problem,) = planned(days).problems
    assert '"time_unit"' in problem
    units = {"time_unit": ["Months"] * 20 + ["d"] * 5}
    survival = evaluated(planned(days, units))["outcomes"]["endpoints"]["survival"]["values"]
    assert [survival[p]["time"] for p in ("P00", "P24")] == pytest.approx([10, 34])
    assert '"time_unit" is empty' in planned(days | {(3, "time_unit"): None}, units).problems[0]


@pytest.mark.parametrize("seed", range(3))
def test_folds_by_site_keep_each_site_whole(planned, seed):
    job = evaluated(planned(fold_by="site", seed=seed))
    development = [s for s in job["specimens"] if s["cohort"] == "development"]
    pairs = {(job["sites"][s["patient_id"]], s["fold"]) for s in development}
    assert (len(pairs), len({fold for _, fold in pairs})) == (7, 5)
