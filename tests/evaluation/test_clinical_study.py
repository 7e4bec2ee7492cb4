"""Whole studies with covariates, sites and strata."""

import numpy as np
import pandas as pd
import pytest
from lifelines import CoxPHFitter
from lifelines.utils import concordance_index

from cohorts import feature_cohort, write_sheet
from stages import Run, read_csv

QUICK = {"atlas_tiles": 1000, "folds": 3, "horizons": "12"}


def study(folder, rows, name="run", refits=False, **parameters):
    sheet = write_sheet(folder / f"{name}.csv", rows)
    return Run(folder / name, sheet, **QUICK | parameters).measure().learn(refits=refits)


def outcomes(rows, log_hazard, seed=0):
    rng = np.random.default_rng(seed)
    death, seen = rng.exponential(24 / np.exp(log_hazard)), rng.uniform(12, 120, len(rows))
    return rows.assign(time=np.minimum(death, seen), event=(death <= seen) * 1)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("clinical")


@pytest.fixture(scope="module")
def rows(home):
    """The image carries the prognosis. Age and stage make it a little worse."""
    rows, rng = pd.DataFrame(feature_cohort(home, 120, external=30)), np.random.default_rng(1)
    rows["age"], rows["stage"] = rng.normal(60, 10, 150).round(), rng.choice(["I", "II"], 150)
    rows["time"] /= np.exp(0.03 * (rows.age - 60) + 0.5 * (rows.stage == "II"))
    rows["fold"], rows["rare"] = np.arange(150) % 3, (rows.index == 0) * 1
    rows.loc[[3, 149], "stage"] = ["IV", "V"]
    rows.loc[[4, 5], "stage"] = ["[Not Available]", "[Discrepancy]"]
    rows.loc[6, "age"] = None
    rows.loc[120:, "time"] *= 4
    return rows


@pytest.fixture(scope="module")
def run(home, rows):
    subgroups, horizons = "stage=I,age<60", f"12,{1.05 * rows.time[:120].max():.0f}"
    more = {"covariates": "Age,stage,rare", "subgroups": subgroups, "horizons": horizons}
    return study(home, rows, refits=True, arms="clusters", **more).describe()


def test_the_gain_over_the_covariates_follows_the_primary_verdict(run):
    assert run.summary.startswith("There is a survival signal on held-out patients.")
    assert "\nFor survival, the image adds to age, stage and rare on held-out" in run.summary
    compared = run.table("comparisons").set_index(["cohort", "task", "arm", "reference"])
    assert compared.ci_low["development", "survival", "clusters-clinical", "clinical"] > 0.05
    ratios = run.table("hazard_ratios").query("cohort == 'development'").set_index("term")
    assert ratios.ratio["clusters score, per SD"] > 2
    assert ratios.ci_low["clusters score, per SD"] > 1.5


def test_the_first_screen_has_the_verdict_the_curves_and_three_patterns(run, page, rows):
    page.goto((run.folder / "report.html").as_uri())
    events = rows.event.sum()
    assert f"{rows.time.count()} patients, {events:.0f} events" in page.text_content(".facts")
    assert f"first {run.metric('clusters', 'c_index').value:.0%} of" in page.text_content(".lead")
    shown = [".lead", ".also", "[alt^=kaplan]"]
    leaders = page.locator(".leader").all()
    for part in [*(page.locator(each).first for each in shown), *leaders]:
        box = part.bounding_box()
        assert 0 < box["y"] < box["y"] + box["height"] < 768
    surest = run.table("effects").query("task == 'survival'").nsmallest(3, "wald_p")
    assert [each.locator(".side, .chip").all_text_contents() for each in leaders] == [
        [["Better", "Worse"][each.ratio > 1] + "?" * (each.fdr_q > 0.05), f"Cluster {each.cluster}"]
        for each in surest.itertuples()
    ]

    cluster = surest.cluster.iloc[0]
    leaders[0].locator("a").click()
    card = page.locator(f".card:has(#cluster-{cluster})")
    counts = run.table("compositions").set_index("patient_id").query("cohort == 'development'")
    shares = counts[f"cluster_{cluster}"] / counts.tiles
    expected = shares.groupby(rows.set_index("patient_id").stage).mean()["II"]
    assert card.locator("tr:visible", has_text="II (").inner_text().endswith(f"{expected:.1%}")


def test_a_patients_terms_add_up_to_their_published_score(run, page):
    page.goto((run.folder / "report.html").as_uri() + "#patient")
    scores = run.table("predictions").query("arm == 'clusters' and task == 'survival'")
    patient = scores[scores.cohort == "abroad"].iloc[0]
    page.select_option("#who", f"{patient.patient_id} (abroad, {patient.risk_group} risk)")
    values = page.locator(".terms").first.locator("data")
    *terms, total = values.evaluate_all("all => all.map(each => Number(each.value))")
    assert len(terms) > 5
    assert [sum(terms), total] == pytest.approx([patient.score] * 2, abs=2e-3)


def test_tables_sort_filter_save_and_print_whole(run, page, tmp_path):
    page.goto((run.folder / "report.html").as_uri() + "#methods")
    page.get_by_text("Parameters", exact=True).click()
    table = page.locator(".part:has(#methods) .scroll")
    table.get_by_placeholder("Filter rows").fill("--tile_")
    for expected in (["1.8", "224"], ["224", "1.8"]):
        table.get_by_text("Value", exact=True).click()
        assert table.locator("tr:visible td + td").all_text_contents() == expected
    with page.expect_download() as download:
        table.get_by_text("Save as CSV").click()
    assert pd.read_csv(download.value.path()).Value.tolist() == [224, 1.8]

    # A4, less its margins.
    page.set_viewport_size({"width": 688, "height": 1000})
    page.emulate_media(media="print")
    assert table.get_by_text("Only 2 of").is_visible()
    assert page.locator("#endpoint-survival").is_visible()
    edges = "all => all.map(each => each.getBoundingClientRect().right)"
    assert 600 < max(page.locator("main :is(table, img)").evaluate_all(edges)) <= 688


def test_an_image_that_only_shows_the_stage_adds_nothing_to_it(home, rows):
    share = [np.load(home / path)[:, 0].mean() for path in rows.features[:120]]
    staged = rows[:120].assign(
        stage=np.where(share > np.median(share), "late", "early"), label=None
    )
    staged = outcomes(staged, 2.0 * (staged.stage == "late"))
    null = study(home, staged, "null", arms="clusters", covariates="stage").conclude(effects=True)
    assert null.metric("clusters", "c_index").ci_low > 0.55
    assert "the image is not shown to add to stage" in null.summary
    assert null.table("hazard_ratios").wald_p[0] > 0.05
    effects = read_csv(null.folder / "tables/effects.csv")
    assert effects.crude_ci_low.max() > 1.2
    assert effects.fdr_q.min() > 0.05


def test_the_verdict_and_the_patients_page_say_where_calibration_has_failed(home, rows, page):
    """Abroad, the same tissue goes with a twentieth of the time."""
    worse = rows[:120].drop(columns="label").assign(time_unit="months")
    worse.loc[60:, "cohort"] = "abroad"
    worse.loc[60:, "time"] /= 20
    run = study(home, worse, "worse", arms="mean", horizons="2").describe()
    seen = run.metric("mean", "observed_survival@2", "abroad").value
    assert 'Calibration has failed in the external cohort "abroad". At 2 months' in run.summary
    assert f"where {seen:.0%} is seen" in run.summary
    assert "Calibration has failed on held-out" not in run.summary
    page.goto((run.folder / "report.html").as_uri() + "#patient")
    warning = page.locator(".result .warning:visible").text_content()
    assert warning == 'Calibration has failed in the external cohort "abroad".'


def test_covariates_are_barely_shrunk_and_imputed_inside_the_fold(run, rows):
    training = rows[:120].query("fold != 0")
    known = training.stage.isin(["I", "II"])
    x = pd.DataFrame({"age": training.age, "late": (training.stage == "II").where(known) * 1.0})
    x = x.astype(float)
    x = x.fillna(x.mean())
    steps = np.kron(np.diag([x.age.std(ddof=0), 1]), [[1], [0], [0], [1]])
    prior = pd.DataFrame(steps, columns=x.columns).assign(time=[1, 2] * 4, event=[1, 0] * 4)
    real = x.join(training[["time", "event"]]).assign(pair=-1)
    both = pd.concat([real, prior.assign(pair=prior.index // 2)], ignore_index=True)
    weights = CoxPHFitter(strata=["pair"]).fit(both, "time", "event").params_
    scores = run.table("predictions").query("arm == 'clinical' and task == 'survival'")
    held_out = rows[:120].query("fold == 0 and stage != 'IV'")
    new = held_out.assign(late=(held_out.stage == "II") * 1.0).fillna({"age": x.age.mean()})
    expected = (new[x.columns].astype(float) - x.mean()) @ weights
    found = scores.set_index("patient_id").score[held_out.patient_id]
    assert found.tolist() == pytest.approx(expected.tolist(), abs=1e-3)


def test_a_stage_that_no_training_patient_had_is_not_scored(run):
    unscored = run.table("unscored").query("task == 'survival' and arm == 'clinical'")
    assert unscored.patient_id.tolist() == ["P149", "P003"]
    assert '"stage" is IV, which no training patient had' in unscored.reason.tolist()
    assert set(run.table("predictions").query("patient_id == 'P003'").arm) == {"clusters"}
    assert "abroad cohort whom an arm could not score: clinical (1)" in run.summary


def test_a_covariate_that_is_constant_in_one_fold_is_dropped_there(run):
    assert (
        '"rare" is dropped from the survival model, since it is constant (folds: 0).' in run.summary
    )
    assert run.metric("clinical", "c_index").n == 119


def test_the_permutation_test_refits_the_very_models_that_were_scored(run):
    refits = run.json("evaluation.json")["refits"]
    assert len(refits) == 6
    for each in refits:
        name = "c_index" if each["task"] == "survival" else "auc"
        assert each["observed"][name] == pytest.approx(run.metric(each["arm"], name).value)


def test_a_horizon_beyond_the_training_follow_up_is_not_estimable(run, rows):
    brier = run.table("metrics").query("cohort == 'abroad' and metric.str.startswith('brier@')")
    early, late = brier[brier.arm == "clusters"].itertuples()
    assert (rows.time[120:] > float(late.metric[6:])).sum() >= 5
    assert early.value < run.metric("clusters", "brier_null@12", "abroad").value
    assert np.isnan(late.value)
    assert late.note == "not estimable: beyond the training follow-up"
    assert late.note in (run.folder / "report.html").read_text()


def test_a_subgroups_result_is_that_of_its_patients(run, rows):
    scores = run.table("predictions").query("arm == 'clusters' and task == 'survival'")
    results = run.table("subgroups").query("cohort == 'abroad' and arm == 'clusters'")
    for name, rule in {"stage=I": "stage == 'I'", "age<60": "age < 60"}.items():
        own = rows[120:].query(rule).merge(scores, on="patient_id")
        found = results.set_index(["subgroup", "metric"]).loc[name, "c_index"]
        expected = concordance_index(own.time, -own.score, own.event)
        assert (found.value, found.n) == pytest.approx((expected, len(own)))


def test_table_one_and_the_methods_describe_this_study(run, rows):
    table = read_csv(run.folder / "pages/paper/table1.csv").set_index("Characteristic")
    abroad, late = table["abroad cohort"], (rows.stage[120:] == "II").sum()
    assert abroad["stage: II, n (%)"] == f"{late} ({late / 0.3:.0f})"
    assert abroad["age, median (IQR)"].startswith(f"{rows.age[120:].median():g} (")
    assert table["development cohort"]["stage: missing, n (%)"] == "2 (2)"
    methods = (run.folder / "pages/paper/methods.txt").read_text()
    for words in ("150 patients", "1,000 tiles (at most", "3-fold", "(age, stage, rare)"):
        assert words in methods
    assert "Attention" not in methods


def test_cohorts_that_cannot_be_judged_say_so(home, rows):
    odd = rows.drop(columns="label")
    odd.loc[120:, ["age", "stage"]] = None
    odd.loc[145:, ["cohort", "event"]] = ["spared", 0]
    excluded = write_sheet(home / "qc.csv", {"slide_id": ["P010", "P130"], "decision": "exclude"})
    more = {"covariates": "age,stage", "qc_review": str(excluded), "folds": 0}
    run = study(home, odd, "odd", arms="clusters", **more).conclude()
    assert 'cannot be set against the covariates in the external cohort "abroad"' in run.summary
    assert 'could not be tested in the external cohort "spared"' in run.summary
    assert run.metric("clinical", "c_index", split="train").n == 119
    assert run.metric("clinical", "c_index", "abroad").n == 24


@pytest.fixture(scope="module")
def by_site(tmp_path_factory):
    """Each site has its own stain and its own prognosis, and nothing else matters."""
    folder = tmp_path_factory.mktemp("sites")
    rows = pd.DataFrame(feature_cohort(folder, 160)).drop(columns="label")
    rows["site"] = [f"S{number % 4}" for number in range(160)]
    for number, path in enumerate(rows.features):
        np.save(folder / path, np.load(folder / path) + 8 * np.eye(12)[8 + number % 4])
    return folder, outcomes(rows, rows.index % 4 * 1.0)


def test_a_signal_that_is_only_the_sites_is_called_so(by_site):
    run = study(*by_site, arms="clusters", harmonise="none").describe()
    assert run.metric("clusters", "c_index").ci_low > 0.6
    assert run.metric("clusters", "c_index_within_site").value == pytest.approx(0.5, abs=0.07)
    assert 0 <= run.summary.find("patients may be the site's.") < run.summary.find("There is no")
    assert "There is no survival signal within sites" in run.summary
    alone = run.metric("site", "c_index").value
    assert alone > 0.7
    assert f"The site alone gives {alone:.2f} (" in run.summary
    assert "stain or scanner" in run.summary
    first_screen = (run.folder / "report.html").read_text().partition('class="glance"')[0]
    assert "patients may be the site&#39;s.</summary>" in first_screen
    beside_each_score = "no survival signal within sites on held-out patients. Do not rely on this"
    assert beside_each_score in (run.folder / "report.html").read_text()
    assert run.table("sites").auc.min() > 0.95
    assert run.table("clusters").largest_site_share.min() > 0.9
    assert run.table("clusters").site_q.max() <= 0.05
    effects = read_csv(run.folder / "tables/effects.csv")
    assert effects.crude_ci_low.max() > 1.2
    assert effects.fdr_q.min() > 0.05
    assert "Its ratio is within sites;" in (run.folder / "report.html").read_text()
    assert "Crude" in (run.folder / "figures/forest_survival.svg").read_text()


def test_an_image_that_only_shows_the_site_adds_nothing_to_the_covariates(by_site):
    folder, rows = by_site
    aged = rows.assign(age=rows.index * 7 % 31, sex=rows.index // 4 % 2)
    more = {"arms": "mean,mean-clinical", "covariates": "age", "subgroups": "sex"}
    run = study(folder, aged, "aged", **more).conclude()
    assert run.metric("mean", "likelihood_ratio_p").value < 0.001
    assert "the image is not shown to add to age within sites" in run.summary
    page = (run.folder / "report.html").read_text()
    for words in ("χ² within sites", "Interaction p", "Calibration slope", "Decision curves"):
        assert words in page
    curves = run.table("decision_curves").query("threshold == 0.5").set_index("arm")
    seen = 1 - run.metric("mean", "observed_survival@12").value
    assert curves.treat_all["mean"] == pytest.approx(seen - (1 - seen))
    assert curves.net_benefit["mean"] > curves.clinical["mean"] + 0.05


@pytest.mark.parametrize(
    ("site", "said"),
    [("cohort", "come from one site"), ("label", "no two patients of one site can be compared")],
)
def test_a_signal_that_cannot_be_checked_within_sites_is_kept(home, rows, site, said):
    sited = rows[:120].drop(columns=["time", "event"]).assign(site=rows[site])
    summary = study(home, sited, site, arms="mean").conclude().summary
    assert said in summary.partition("There is a subtype signal on held-out patients.")[2]


def test_a_signal_that_holds_within_sites_raises_no_doubt(home, rows):
    sited = rows[:120].drop(columns=["fold", "label"]).assign(site=np.arange(120) % 4)
    run = study(home, sited, "sited", arms="clusters").conclude()
    assert run.summary.startswith("There is a survival signal")
    assert run.table("sites").auc.mean() == pytest.approx(0.5, abs=0.12)
    assert run.metric("clusters", "score_by_site_p").value > 0.05
    assert "No cluster takes more tiles from one site" in (run.folder / "report.html").read_text()


def test_sites_too_small_to_compare_within_raise_no_doubt_if_their_scores_are_alike(home, rows):
    sited = rows[:120].drop(columns=["fold", "label"]).assign(site=np.arange(120) // 3)
    sited["fold"] = np.arange(120) % 3
    run = study(home, sited, "small_sites", arms="mean").conclude()
    assert run.metric("mean", "c_index_within_site").note
    assert run.summary.startswith("There is a survival signal")


def test_the_verdict_gives_the_figure_within_each_cancer(by_site):
    folder, rows = by_site
    typed = rows[rows.site != "S1"].rename(columns={"site": "label"})
    typed.loc[typed.index[:4], "label"] = "rare"
    run = study(folder, typed, "cancers", arms="mean").conclude()
    scores = run.table("predictions").query("task == 'survival'").merge(typed, on="patient_id")
    assert run.metric("mean", "c_index").ci_low > 0.6
    assert run.metric("mean", "c_index_within_label").value == pytest.approx(0.5, abs=0.08)
    for label, own in scores[scores.label != "rare"].groupby("label"):
        pairs = own.merge(own, on="fold").query("event_x == 1 and time_x < time_y")
        assert f"{label} {(pairs.score_x > pairs.score_y).mean():.2f} (" in run.summary
    assert "signal on held-out patients, but none is shown within labels." in run.summary
    assert "rare" not in run.summary.partition("of one label")[2].partition("So the")[0]


def test_a_mix_of_cancer_types_does_not_inflate_a_stratified_c_index(by_site):
    folder, rows = by_site
    typed = rows.rename(columns={"site": "cancer"})
    run = study(folder, typed, "typed", arms="mean", strata="cancer", refits=True).conclude()
    assert run.metric("mean", "c_index").value == pytest.approx(0.5, abs=0.07)
    assert run.metric("mean", "c_index_unstratified").ci_low > 0.65
    assert run.metric("mean", "hazard_ratio").ci_low < 1
    assert "There is no survival signal" in run.summary
