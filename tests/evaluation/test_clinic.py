"""What a score adds to the clinic. The expected values are those of R 4.5.3 with survival 3.8.

i <- 1:120
d <- data.frame(score = sin(i * 1.7), age = 50 + (i * 7) %% 31, sex = (i %/% 3) %% 2,
  stage = c("I", "II", "III")[i %% 3 + 1], site = factor((i %/% 2) %% 4), fold = factor(i %% 5))
risk <- with(d, score * (0.6 + sex) + (age - 65) / 20 + (stage == "III")) +
  qlogis(((i * 37) %% 121) / 121)
d$time <- ceiling(20 * exp(-risk / 2)); d$event <- i %% 4 != 0 & d$time < 60
d$y <- risk > 0.5; d$level <- factor(findInterval(risk, c(-1, 0.5, 2)))
d$p <- plogis(1.5 * d$score); s <- Surv(d$time, d$event)
lr <- function(a, b) 2 * (logLik(b) - logLik(a))
"""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, logit
from scipy.stats import chi2, linregress
from statsmodels.miscmodels.ordinal_model import OrderedModel

from histoprog.cohort.follow_up import Survival
from histoprog.endpoints import kinds, outcomes_of
from histoprog.evaluation.clinic import calibration_slope, clinic_metrics, contrasts
from histoprog.evaluation.decisions import Forecast, decision_curves, net_benefit
from histoprog.evaluation.scored import Scored
from histoprog.evaluation.within_sites import within_site_p
from histoprog.formats.predictions import Prediction
from histoprog.formats.settings import EvaluationSettings
from histoprog.formats.study import Design
from histoprog.models.arms import ARMS

N = np.arange(1, 121)
IDS = [f"P{number:03}" for number in N]
SCORE, AGE, SEX, SITE = np.sin(N * 1.7), 50.0 + N * 7 % 31, N // 3 % 2, N // 2 % 4
STAGE = np.array(["I", "II", "III"])[N % 3]
RISK = SCORE * (0.6 + SEX) + (AGE - 65) / 20 + (STAGE == "III") + logit(N * 37 % 121 / 121)
TIME = np.ceil(20 * np.exp(-RISK / 2))
OUTCOME, CHANCE = Survival(TIME, (N % 4 != 0) & (TIME < 60)), expit(1.5 * SCORE)
VALUES = {
    "survival": [{"time": t, "event": e} for t, e in zip(TIME, OUTCOME.event, strict=True)],
    "classes": np.where(RISK > 0.5, "B", "A").tolist(),
    "ordinal": np.searchsorted([-1, 0.5, 2], RISK).astype(str).tolist(),
}
SETTINGS = EvaluationSettings()


def each(values):
    return dict(zip(IDS, list(values), strict=True))


def scored(kind, scores=SCORE, folds=N * 0, values=None, copies=1):
    values = each(values or VALUES[kind])
    values |= {f"{p}.{copy}": value for p, value in values.items() for copy in range(copies)}
    endpoint, classes = (
        replace(kinds()[kind](kind), values=values),
        ["A", "B"] * (kind == "classes"),
    )
    names = {"cohort": "development", "split": "held_out", "task": kind, "arm": "mean"}
    rows = [
        Prediction(
            **names,
            patient_id=patient,
            slide_id=f"{patient}.{copy}" if classes else None,
            fold=str(fold),
            score=score,
            probabilities=dict(zip(classes, expit([-1.5 * score, 1.5 * score]), strict=False)),
        )
        for patient, score, fold in zip(IDS, scores, folds, strict=True)
        for copy in range(copies)
    ]
    return Scored.join(endpoint, rows, classes)


def found(arm, **changes):
    groups = {f"sex={v}": v == SEX for v in (0, 1)} | {f"stage={v}": v == STAGE for v in set(STAGE)}
    fields = {
        "covariates": {"age": each(AGE), "stage": each(STAGE.tolist())},
        "sites": each(map(str, SITE)),
        "subgroups": {name: np.array(IDS)[rows].tolist() for name, rows in groups.items()},
    }
    job = Design(
        specimens=[],
        outcomes=outcomes_of([]),
        settings=SETTINGS,
        arms=["mean"],
        arm_rows=ARMS,
        horizons=[],
        **fields | changes,
    )
    return {metric.metric: metric for metric in clinic_metrics(arm, job)}


@pytest.mark.parametrize(
    ("kind", "name", "expected"),
    [
        # lr(coxph(s ~ age + stage, d), coxph(s ~ age + stage + score, d))
        ("survival", "likelihood_ratio", 11.66011),
        # The same, with + strata(site) in both.
        ("survival", "within_site_likelihood_ratio", 12.39765),
        # lr(coxph(s ~ score + strata(sex), d), coxph(s ~ score:strata(sex) + strata(sex), d))
        ("survival", "interaction=sex", 1.867065),
        # lr(glm(y ~ age + stage, binomial, d), glm(y ~ age + stage + score, binomial, d))
        ("classes", "likelihood_ratio", 7.715823),
        # The same, with + site in both. Each further intercept costs a patient.
        ("classes", "within_site_likelihood_ratio", 7.742946 * 117 / 120),
        # lr(glm(y ~ score + sex, binomial, d), glm(y ~ score * sex, binomial, d))
        ("classes", "interaction=sex", 2.758353 * 119 / 120),
        # lr(MASS::polr(level ~ age + stage, d), MASS::polr(level ~ age + stage + score, d))
        ("ordinal", "likelihood_ratio", 21.47741),
    ],
)
def test_a_likelihood_ratio_is_rs(kind, name, expected):
    assert found(scored(kind))[name].value == pytest.approx(expected, rel=2e-3)


def test_three_subgroups_have_two_degrees_of_freedom():
    # anova(coxph(s ~ score + strata(stage), d), coxph(s ~ score:strata(stage) + strata(stage), d))
    assert found(scored("survival"))["interaction_p=stage"].value == pytest.approx(0.703, abs=1e-3)


def test_a_score_that_points_the_wrong_way_adds_nothing():
    right, wrong = (found(scored("survival", s))["likelihood_ratio_p"] for s in (SCORE, -SCORE))
    assert right.value == pytest.approx(chi2.sf(11.66011, 1) / 2, rel=1e-3)
    assert wrong.value == pytest.approx(1 - right.value)


def test_folds_may_be_on_any_scale_and_their_test_is_widened():
    # With z, the score standardised in each fold: lr(coxph(s ~ age + stage, d), coxph(. + z, d))
    own = found(scored("survival", SCORE * 10.0 ** (N % 5) + 7 * (N % 5), N % 5))
    assert own["likelihood_ratio"].value == pytest.approx(11.4795, rel=1e-4)
    assert own["likelihood_ratio_p"].value == pytest.approx(chi2.sf(11.4795 / 2, 1) / 2, rel=1e-3)


def test_more_slides_of_a_patient_are_no_more_evidence():
    own = found(scored("classes", copies=3))["likelihood_ratio"]
    assert (own.value, own.n) == pytest.approx((7.715823, 120), rel=2e-3)


def test_a_patient_who_lacks_a_covariate_is_left_out_and_too_few_give_no_test():
    ages = list(each(AGE).items())
    most, few = (found(scored("survival"), covariates={"age": dict(ages[:n])}) for n in (100, 4))
    assert most["likelihood_ratio_p"].n == 100
    assert few["likelihood_ratio_p"].note.startswith("not estimable")


def test_a_lone_or_overlapping_subgroup_is_set_against_the_rest():
    subgroups = {"sex=F": ["a"], "sex=M": ["b"], "age<65": ["a", "b"], "age<50": ["a"]}
    assert dict(contrasts(subgroups, {"a", "b", "c"})) == {
        "sex": [{"a"}, {"b"}],
        "age<65": [{"a", "b"}, {"c"}],
        "age<50": [{"a"}, {"b", "c"}],
    }


@pytest.mark.parametrize(
    ("kind", "folds", "slope", "error"),
    [
        # coxph(s ~ score + strata(fold), d), whose error is widened.
        ("survival", N % 5, 0.4506783, 0.1627875 * 2**0.5),
        # glm(y ~ qlogis(p), binomial, d)
        ("classes", N * 0, 0.4642643, 0.1802020),
    ],
)
def test_a_calibration_slope_is_rs(kind, folds, slope, error):
    arm = scored(kind, folds=folds)
    (scores,) = arm.endpoint.responses(arm, SETTINGS)
    own = calibration_slope(arm, scores, 0)
    assert own.value == pytest.approx(slope, rel=2e-3)
    assert (own.ci_high - own.value) / 1.96 == pytest.approx(error, rel=0.02)


def test_the_calibration_slope_of_a_number_is_that_of_least_squares():
    arm = scored("number", 40 * SCORE, values=(100 * RISK).tolist())
    (own,), expected = arm.endpoint.calibration([arm], 0), linregress(40 * SCORE, 100 * RISK)
    found = own.value, (own.ci_high - own.value) / 1.96
    assert found == pytest.approx((expected.slope, expected.stderr), rel=1e-3)


def test_levels_that_are_predicted_too_boldly_have_that_slope_and_a_curve_for_each_cut():
    arm, above = scored("ordinal"), expit(3 * SCORE[:, None] - [-1, 0.5, 2])
    chances = -np.diff(above, prepend=1, append=0)
    rows = [
        row.model_copy(update={"probabilities": dict(zip("0123", own, strict=True))})
        for row, own in zip(arm.rows, chances, strict=True)
    ]
    slope, *curves = arm.endpoint.calibration([replace(arm, rows=rows)], 0)
    level = np.array(VALUES["ordinal"], int)
    expected = OrderedModel(level, 3 * SCORE, distr="logit").fit(method="bfgs", disp=0).params[0]
    assert slope.value == pytest.approx(expected, rel=5e-3)
    treated, sick = above[:, 1] >= 0.2, level >= 2
    by_hand = np.mean(treated & sick) - np.mean(treated & ~sick) / 4
    (row,) = (r for r in curves if (r.label, r.threshold) == ("2 or higher", 0.2))
    assert row.net_benefit == pytest.approx(by_hand)


@pytest.mark.parametrize(("scores", "why"), [(SCORE * 0, "all alike"), (RISK - 0.5, "perfectly")])
def test_a_slope_that_has_no_value_says_why(scores, why):
    arm = scored("classes", scores)
    assert why in calibration_slope(arm, *arm.endpoint.responses(arm, SETTINGS), 0).note


@pytest.mark.parametrize(
    ("competing", "expected"),
    [(N < 0, [0.3003386, 0.1369030, -0.1586071]), (N % 5 == 0, [0.2125083, 0.0490683, -0.2512365])],
)
def test_net_benefit_is_vickers_from_rs_survival_curves(competing, expected):
    # own <- d$p >= t; r <- summary(survfit(Surv(time, state) ~ 1, d[own, ]), times = 15)$pstate[2]
    # mean(own) * (r - (1 - r) * t / (1 - t)), for t of 0.1, 0.3 and 0.6
    outcome = Survival(TIME, OUTCOME.event & ~competing, OUTCOME.event & competing)
    assert net_benefit(CHANCE, outcome, 15)[[9, 29, 59]] == pytest.approx(expected, abs=1e-6)


def test_decision_curves_are_of_the_patients_whom_every_arm_scored():
    # Of the first 100, 20 have the event. The covariates treat 40, among them 10 of those.
    whole, sick = scored("survival"), Survival(N * 0.0 + 1, (N <= 20) | (N > 100))
    part = whole.only(set(IDS[:100]))
    part = replace(part, rows=[row.model_copy(update={"arm": "clinical"}) for row in part.rows])
    flagged = ((N > 10) & (N <= 50))[:100] * 0.9
    arms = [Forecast(whole, sick.event * 1.0, sick), Forecast(part, flagged, sick[N <= 100])]
    row = next(row for row in decision_curves(arms, 1) if row.threshold == 0.1)
    expected = 100, 0.2, 0.2 - 0.8 / 9, 0.1 - 0.3 / 9
    assert (row.n, row.net_benefit, row.treat_all, row.clinical) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("effect", "cohorts", "low", "high"), [(0, 60, 0, 0.07), (1.5, 10, 0.9, 1)]
)
def test_the_tests_within_sites_are_not_fooled_by_them_and_find_a_signal(
    effect, cohorts, low, high
):
    rng, folds, called = np.random.default_rng(0), N % 3, []
    for _ in range(cohorts):
        tissue = rng.normal(size=(120, 4))
        x, time = tissue + 2 * np.eye(4)[SITE], rng.exponential(size=120)
        time /= np.exp(SITE + effect * tissue[:, 0])
        weights = np.array([np.cov(-np.log(time[k]), x[k].T)[0, 1:] for k in folds != np.c_[:3]])
        values = [{"time": t, "event": True} for t in time]
        arm = scored("survival", (x * weights[folds]).sum(axis=1), folds, values)
        ratio = found(arm, subgroups={})["within_site_likelihood_ratio_p"]
        called.append([within_site_p(arm, list(map(str, SITE)), 0).value, ratio.value])
    rates = np.mean(np.array(called) <= 0.05, axis=0)
    assert low <= rates.min() <= rates.max() <= high


@pytest.mark.parametrize(("effect", "low", "high"), [(0, 0, 0.15), (2, 0.95, 1)])
def test_slides_of_one_patient_are_compared_where_each_site_has_only_one(effect, low, high):
    rng, called = np.random.default_rng(0), []
    arm = scored("classes", copies=2).only(set(IDS[:40]))
    for _ in range(20):
        sick = rng.random(80) < 0.5
        chances = expit(effect * sick + rng.normal(size=80) + rng.normal(size=40).repeat(2))
        labels = {row.slide_id: "AB"[own] for row, own in zip(arm.rows, sick * 1, strict=True)}
        rows = [
            row.model_copy(update={"probabilities": {"A": 1 - chance, "B": chance}})
            for row, chance in zip(arm.rows, chances, strict=True)
        ]
        own = Scored.join(replace(arm.endpoint, values=labels), rows, ["A", "B"])
        called.append(within_site_p(own, [row.patient_id for row in own.rows], 0).value <= 0.05)
    assert low <= np.mean(called) <= high


def test_a_planted_interaction_is_found():
    time = np.random.default_rng(0).exponential(size=120) / np.exp(2.5 * SCORE * SEX)
    own = found(scored("survival", values=[{"time": t, "event": True} for t in time]))
    assert own["interaction_p=sex"].value < 0.001
    assert own["interaction_p=stage"].value > 0.05
