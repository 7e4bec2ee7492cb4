"""`--where`, `--holdout` and `--reference`."""

import pandas as pd
import pytest
from statsmodels.duration.hazard_regression import PHReg

from cohorts import feature_cohort, write_sheet
from histoprog.cohort.levels import in_natural_order
from histoprog.pipeline.study import read_study
from stages import Run

SHEET = """slide,patient_id,time,event,cancer,stain,age,site
a1.svs,A,5,1,KIRC,HE,50,NA
a2.svs,A,5,1,,IHC,50,S1
b.svs,B,6,0,kirc,HE,70,S1
c.svs,C,7,1,KIRP,HE,17,S2
d.svs,D,8,1,,HE,60,S2
"""
BROKEN = "e.svs,E,soon,2,KICH,HE,>89,S3\n"
CLINICAL = """patient_id,diagnosis,sample,grade,label
A,"Carcinoma, NOS",primary,2.0,x
A,"Carcinoma, NOS",metastasis,3,y
B,Adenoma,primary,2,x
C,"Carcinoma, NOS",metastasis,Grade 1,y
Z,Adenoma,primary,#REF!,x
"""


@pytest.fixture
def read(tmp_path):
    def read(sheet=SHEET, clinical=None, **parameters):
        (tmp_path / "sheet.csv").write_text(sheet)
        (tmp_path / "clinical.csv").write_text(clinical or "")
        names = {"input": "sheet.csv", "clinical": clinical and "clinical.csv"}
        joined = tmp_path / "clinical.csv" if clinical else None
        return read_study(parameters | names, tmp_path / "sheet.csv", joined)

    return read


def slides(study, cohort="development"):
    assert not study.problems
    return " ".join(s.slide_id for s in study.specimens if s.cohort == cohort)


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("cancer=KIRC", "a1 a2 b"),
        ("Cancer = kirp|KIRC, stain=HE", "a1 b c"),
        ("cancer!=KIRC", "c"),
        ("age>=18,age<70", "a1 a2 d"),
        ("site=NA", "a1"),
    ],
)
def test_where_keeps_the_rows_that_meet_every_condition(read, where, kept):
    assert slides(read(where=where)) == kept


@pytest.mark.parametrize(
    ("where", "kept", "labels"),
    [
        ("diagnosis=Carcinoma, NOS,sample=metastasis", "a1 a2 c", {"y"}),
        ("grade=2,stain=HE", "a1 b", {"x"}),
        ("grade=1", "c", {"y"}),
    ],
)
def test_it_keeps_rows_of_the_clinical_table_too(read, where, kept, labels):
    study = read(clinical=CLINICAL, where=where)
    assert (slides(study), set(study.labels.values())) == (kept, labels)
    assert study.lists == {"Patients in clinical.csv without a slide": ["Z"]}


def test_a_dropped_row_raises_no_error_and_its_file_is_not_looked_for(read):
    assert read(SHEET + BROKEN, covariates="age").problems
    study = read(SHEET + BROKEN, covariates="age", where="age>18,cancer=KIRC,stain=HE")
    assert not study.problems
    assert [mention.path for mention in study.mentions] == ["a1.svs", "b.svs"]
    assert dict(study.dropped) == {"slides": 4, "patients": 3, "without_value": 1}


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ({"where": "cancr=KIRC"}, "Did you mean cancer?"),
        ({"where": "cancer=LUAD"}, 'no row has "LUAD". The column holds KIRC, kirc, KIRP.'),
        ({"where": "cancer=KIRC,KIRP"}, "Put | between values"),
        ({"where": "cancer"}, "is no condition"),
        ({"where": "age<old"}, "is no number"),
        ({"where": "cancer>3"}, 'row 2: "cancer" is "KIRC", which is no number'),
        ({"where": "cancer=KIRP,age>18"}, "no slide meets"),
        ({"holdout": "site=S9"}, 'no row has "S9"'),
        ({"holdout": "age>1"}, "every patient"),
        ({"holdout": "site=S2", "where": "cancer=KIRC"}, "no patient"),
        ({"reference": "site=S1"}, "Add it to --covariates"),
        ({"reference": "cancer=X", "covariates": "cancer"}, "Choose from KIRC, KIRP"),
        ({"reference": "age=50", "covariates": "age"}, "holds numbers"),
        ({"reference": "cancer=KIRC|KIRP", "covariates": "cancer"}, "one level"),
    ],
)
def test_a_mistake_is_named(read, parameters, words):
    assert words in read(**parameters).problems[0]


def test_a_patient_is_held_out_whole(read):
    study = read(holdout="stain=IHC")
    assert (slides(study, "holdout"), slides(study)) == ("a1 a2", "b c d")
    assert {s.patient_id for fold in study.folds for s in fold.training} == {"B", "C", "D"}
    assert any("held out with their patients (1): a1" in note for note in study.notes)


def test_a_fixed_split_takes_a_holdout_but_no_folds_by_site(read):
    parts = ["fold", "train", "train", "train", "test", "train"]
    sheet = "\n".join(map(",".join, zip(SHEET.splitlines(), parts, strict=True)))
    study = read(sheet, holdout="age=70")
    assert [slides(study, c) for c in ("development", "test", "holdout")] == ["a1 a2 d", "c", "b"]
    assert '"fold" column' in read(sheet, fold_by="site").problems[0]


@pytest.mark.parametrize(
    "levels",
    [
        "Stage 0,Stage I,Stage IA,Stage IB,Stage II,Stage IIA,Stage IIIC,Stage IV,Stage IX",
        "1,2,2.5,10",
        "T1a,T1b,T2,T10,TX",
        "low,intermediate,high",
        "Bladder,inguinal,Liver,Vulva",
    ],
)
def test_levels_have_their_natural_order(levels):
    assert in_natural_order(reversed(levels.split(","))) == levels.split(",")


def test_the_reference_changes_the_ratios_and_no_score(tmp_path):
    stages = ["IV", "IV", "II", "I"] * 20
    rows = pd.DataFrame(feature_cohort(tmp_path, effect=0)).assign(stage=stages, batch=range(80))
    sheet = write_sheet(tmp_path / "sheet.csv", rows.drop(columns="label"))
    asked = {"arms": "clinical", "covariates": "stage", "folds": 2, "where": "batch<72"}
    runs = {
        level: Run(tmp_path / level, sheet, **asked, reference=reference)
        for level, reference in {"I": "", "II": "stage=ii"}.items()
    }
    kept = rows[:72]
    for level, run in runs.items():
        ratios = run.learn(refits=False).table("hazard_ratios").set_index("term").ratio
        x = pd.get_dummies(kept.stage, dtype=float).drop(columns=level)
        expected = PHReg(kept.time, x, kept.event).fit().summary().tables[1].HR
        terms = [f"stage: {other} against {level}" for other in x]
        assert ratios[terms].tolist() == pytest.approx(expected.tolist(), rel=1e-3)
    assert runs["I"].table("predictions").equals(runs["II"].table("predictions"))
    page = (runs["I"].conclude().folder / "report.html").read_text()
    assert "<td>– dropped by --where batch&lt;72</td><td>8</td>" in page
