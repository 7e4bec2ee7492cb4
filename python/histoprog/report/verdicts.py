"""The result in plain words, which rests on the primary arm, and the reasons to distrust it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from histoprog.evaluation.permutation import holm
from histoprog.evaluation.within_sites import may_be_the_sites
from histoprog.formats.cohort import DEVELOPMENT
from histoprog.formats.evaluation import NOT_ESTIMABLE, SIGNIFICANT, Comparison, Metric
from histoprog.formats.study import Reported
from histoprog.report.findings import Drawable, Findings
from histoprog.report.wording import (
    Verdict,
    count,
    interval,
    listed,
    short_p,
    stated,
    where,
    with_interval,
)

CHANCE = 0.5
_UNBROKEN = "\N{NO-BREAK SPACE}"


def verdicts(findings: Findings) -> Iterator[Verdict]:
    for problem in findings.qc_summary.problems:
        yield Verdict("untested", "The study stopped.", problem, "result")
    if findings.qc_summary.problems:
        return
    yield from (Verdict("none", *doubt) for doubt in findings.qc_summary.doubts)
    yield from _about_the_study(findings)
    failed, sections = findings.sections.failed, len(findings.sections.rows)
    if 4 * len(failed) > sections:
        ((reason, _),) = Counter(section.reason for _, section in failed).most_common(1)
        headline = f"{len(failed):,} of {count(sections, 'stained section')} could not be used."
        yield Verdict("none", headline, f"For example: {reason} sections.csv has each reason.")


def _about_the_study(findings: Findings) -> Iterator[Verdict]:
    until, tasks = findings.job.parameters["until"], findings.endpoints
    if findings.job.given == "model" and not until and not tasks:
        evidence = "predictions.csv has the scores. No outcomes were given to judge them by."
        evidence = f"{_progress(findings)} {evidence}"
        yield Verdict("untested", "The frozen model was applied.", evidence, "result")
        return
    if until or not tasks:
        cause = f"The run stopped at --until {until}." if until else "No outcomes were given."
        yield Verdict(
            "untested", "No model was fitted.", f"{cause} {_progress(findings)}", "result"
        )
        return
    yield from doubts(findings)
    for endpoint in findings.endpoints:
        if arm := endpoint.primary(findings.job.arms, findings.job.arm_rows):
            own = _about_endpoint(findings, endpoint, arm)
            yield from (replace(verdict, task=endpoint.name) for verdict in own)


def _about_endpoint(findings: Findings, endpoint: Drawable[Any], arm: str) -> Iterator[Verdict]:
    task = endpoint.name
    found = {
        cohort: findings.metric(cohort, task, arm, endpoint.metric) for cohort in findings.cohorts
    }
    judged = [headline for headline in found.values() if headline]
    for headline in filter(findings.has_signal, judged):
        yield from _doubts_about_sites(findings, headline)
    if not judged:
        yield replace(_untested(findings, endpoint, arm), role="result")
    for headline in judged:
        verdict = _judge(findings, endpoint, headline)
        yield replace(verdict, role="result", cohort=headline.cohort)
        if verdict.kind == "signal":
            yield from _mostly_the_sites(findings, headline)
        yield from endpoint.doubts(headline, findings)
    for cohort in found:
        if judged and not found[cohort] and cohort != DEVELOPMENT:
            said = f"{endpoint.title} could not be tested {where(cohort)}."
            cause = "It has no two scored patients whose outcomes can be compared."
            yield Verdict("untested", said, cause, "result")
    for cohort in found:
        if gain := findings.gain(cohort, task, findings.adjusted_arm(endpoint)):
            yield replace(_judge_gain(findings, gain, endpoint), role="gain")


def in_plain_words(findings: Findings, verdict: Verdict, *, brief: bool) -> str:
    """A result's evidence, for a reader who knows no statistics."""
    if not verdict.cohort:
        return verdict.evidence
    endpoint = findings.evaluated[verdict.task]
    arm = endpoint.primary(findings.job.arms, findings.job.arm_rows)
    find = partial(findings.metric, verdict.cohort, verdict.task, arm)
    pooled, within = find(endpoint.metric), find(f"{endpoint.metric}_within_site")
    assert pooled
    p = findings.p(findings.corrected_p(pooled) or find(f"{endpoint.metric}_p"))
    limits = (
        "" if pooled.ci_low is None else f"95% CI {pooled.ci_low:.0%} to {pooled.ci_high:.0%}; "
    )
    said = (
        f"Shown two {'slides' if endpoint.by_slide else 'patients'}{endpoint.of_a_pair} "
        f"{pooled.value:.0%} of the time, where guessing gives 50%"
    )
    said = f"{pooled.value:.0%} of pairs are in order" if brief else said
    said += f" ({limits}{stated(p).replace(' ', _UNBROKEN)})."
    if not findings.has_signal(pooled):
        return f"{said} That could be chance, though a larger study might find a signal."
    if not within or within.note or not (tests := _site_tests(findings, pooled)):
        return said
    doubt = "" if tests[0].value <= SIGNIFICANT else ", which could be chance"
    return f"{said} Within one hospital, {within.value:.0%}{doubt}."


def _progress(findings: Findings) -> str:
    usable, given = len(findings.usable), count(len(findings.job.specimens), "slide")
    clusters = f", and show {count(len(findings.patterns), 'tissue pattern')}"
    return f"{usable:,} of {given} can be used{clusters if findings.clusters else ''}."


def _untested(findings: Findings, endpoint: Drawable[Any], arm: str) -> Verdict:
    fitted = findings.metric(DEVELOPMENT, endpoint.name, arm, endpoint.metric, "train")
    cause = (
        "A model was fitted, but no held-out patient has an outcome to judge it by."
        if fitted
        else "There are too few patients or events for a model."
    )
    if findings.job.given == "model":
        cause = "The frozen model scored no two patients whose outcomes can be compared."
    return Verdict("untested", f"{endpoint.title} could not be tested.", cause)


def _judge_gain(findings: Findings, gain: Comparison, endpoint: Drawable[Any]) -> Verdict:
    gains = (
        findings.gain(gain.cohort, e.name, findings.adjusted_arm(e)) for e in findings.endpoints
    )
    family = [each.p for each in gains if each]
    p = holm(gain.p, family)
    adds = (gain.ci_low or 0) > 0 and p <= SIGNIFICANT
    across = f", or {short_p(p)} by Holm's correction across endpoints" if family[1:] else ""
    patients = {s.patient_id for s in findings.usable if s.cohort == gain.cohort}
    known = {
        name: [values[patient] for patient in patients & values.keys()]
        for name, values in findings.job.covariates.items()
        if name not in endpoint.columns
    }
    covariates = listed([name for name, values in known.items() if len(set(values)) > 1])
    if not covariates:
        headline = (
            f"For {gain.task}, the image cannot be set against the covariates {where(gain.cohort)}."
        )
        return Verdict("untested", headline, "They are all missing or constant there.")
    evidence = (
        f"With the image, as in {gain.arm}, the {endpoint.measure} changes by "
        f"{gain.difference:+.3f} (95% CI {interval(gain.ci_low, gain.ci_high, 3)}; paired "
        f"{stated(short_p(gain.p))}{across}; n = {gain.n:,})"
    )
    if alone := findings.metric(gain.cohort, gain.task, gain.reference, gain.metric):
        evidence += f", from {alone.value:.2f} with the covariates alone"
    if lacking := [
        f"{n} for {len(patients) - len(v)}" for n, v in known.items() if len(v) < len(patients)
    ]:
        evidence += f". Imputed: {', '.join(lacking)} of {count(len(patients), 'patient')}"
    image = gain.arm.removesuffix("-clinical")
    image = image if image in findings.job.arms else gain.arm
    find = partial(findings.metric, gain.cohort, gain.task, image)
    if (ratio := find("likelihood_ratio_p")) and not ratio.note:
        evidence += f". The likelihood-ratio test of the {image} score has {stated(short_p(ratio))}"
    within, by_site = find("within_site_likelihood_ratio_p"), find("score_by_site_p")
    if within and within.note:
        evidence += ". The gain cannot be checked within sites"
    elif within and by_site:
        evidence += f", and {stated(short_p(within))} within sites"
        if adds and may_be_the_sites(within, by_site):
            adds, covariates = False, f"{covariates} within sites"
    verb = "adds" if adds else "is not shown to add"
    headline = f"For {gain.task}, the image {verb} to {covariates} {where(gain.cohort)}."
    return Verdict("signal" if adds else "none", headline, f"{evidence}.")


def _judge(findings: Findings, endpoint: Drawable[Any], metric: Metric) -> Verdict:
    p = findings.metric(metric.cohort, metric.task, metric.arm, f"{metric.metric}_p")
    signal, arm = findings.has_signal(metric), findings.job.arm_rows[metric.arm]
    article = ("an" if metric.task[0].casefold() in "aeiou" else "a") if signal else "no"
    headline = f"There is {article} {metric.task} signal {where(metric.cohort)}."
    corrected = findings.corrected_p(metric)
    across = f", or {findings.p(corrected)} by Holm's correction across endpoints" * bool(corrected)
    evidence = (
        f"From {arm.summary}, the {endpoint.measure} is {metric.value:.2f}, "
        f"where chance is 0.50 (95% CI {interval(metric.ci_low, metric.ci_high)}; "
        f"permutation {stated(findings.p(p))}{across}; "
        f"{count(metric.n, 'slide' if endpoint.by_slide else 'patient')})."
    )
    plain = Verdict("signal" if signal else "none", headline, evidence)
    verdict = _within_sites(findings, endpoint.qualified(plain, metric, findings), metric, endpoint)
    if verdict.kind == "signal":
        return verdict
    return verdict.adding("An effect too weak for a study of this size is not ruled out.")


def _site_tests(findings: Findings, pooled: Metric) -> tuple[Metric, Metric] | None:
    """Those of the signal within sites, and of whether the scores differ between them."""
    find = partial(findings.metric, pooled.cohort, pooled.task, pooled.arm)
    name = f"{pooled.metric}_within_site_p"
    within, by_site = find(f"{name}_holm") or find(name), find("score_by_site_p")
    return (within, by_site) if within and by_site else None


def _within_sites(
    findings: Findings, verdict: Verdict, pooled: Metric, endpoint: Drawable[Any]
) -> Verdict:
    """A signal is only what survives within sites, wherever that can be tested."""
    if not findings.job.sites or findings.job.arm_rows[pooled.arm].site:
        return verdict
    cohort, task, measure = pooled.cohort, pooled.task, endpoint.measure
    if not (tests := _site_tests(findings, pooled)):
        return verdict.adding("These patients come from one site, so no sites are told apart.")
    if alone := findings.metric(cohort, task, "site", pooled.metric):
        flat = alone.ci_low == alone.ci_high == CHANCE
        figure = "0.50, as it knows none of these sites" if flat else with_interval(alone)
        verdict = verdict.adding(f"The site alone gives {figure}.")
    p, within = tests[0], findings.metric(cohort, task, pooled.arm, f"{pooled.metric}_within_site")
    if p.note or not within:
        why = p.note.removeprefix(f"{NOT_ESTIMABLE}: ")
        return verdict.adding(f"The result cannot be checked within sites, since {why}.")
    corrected = " by Holm's correction" if p.metric.endswith("_holm") else ""
    test = f"{stated(findings.p(p))}{corrected}"
    verdict = verdict.adding(f"Within sites the {measure} is {with_interval(within)}, with {test}.")
    if verdict.kind != "signal":
        return verdict
    if may_be_the_sites(*tests):
        return Verdict(
            "none", f"There is no {task} signal within sites {where(cohort)}.", verdict.evidence
        )
    if p.value > SIGNIFICANT:
        return verdict.adding("But the scores are not shown to differ between the sites.")
    return verdict


def _mostly_the_sites(findings: Findings, pooled: Metric) -> Iterator[Verdict]:
    name, tests = f"{pooled.metric}_within_site", _site_tests(findings, pooled)
    within = findings.metric(pooled.cohort, pooled.task, pooled.arm, name)
    if tests and tests[0].value <= SIGNIFICANT and within and loses_half(pooled, within):
        yield Verdict(
            "none",
            f"Most of the {pooled.task} signal {where(pooled.cohort)} is the site's.",
            f"It comes from telling the sites apart, so expect {within.value:.2f} and not "
            f"{pooled.value:.2f} among the patients of one hospital.",
        )


# Reasons to distrust a result. The report gives them before the result itself.


def doubts(findings: Findings) -> Iterator[Verdict]:
    yield from doubts_about_endpoints(findings.job)
    yield from _about_regions(findings)
    if seen := findings.shaped_the_atlas:
        saw = (
            "their classes, and"
            if findings.atlas and findings.atlas.labelled
            else "no outcome, but"
        )
        yield Verdict(
            "untested",
            f"The given atlas was made from {count(seen, 'slide')} of this study.",
            f"It saw {saw} their tiles were not held out of it. Leave out --atlas for "
            "figures that are held out in full.",
        )


def doubts_about_endpoints(job: Reported) -> Iterator[Verdict]:
    for task, columns in job.columns.items():
        learned = job.learned_from.get(task, columns)
        if learned != columns:
            yield Verdict(
                "untested",
                f"The model learned {task} from {_quoted(learned)}, "
                f"but is judged on {_quoted(columns)}.",
                "Unless these are two names for one outcome, the figures tell how well the model "
                "carries over to another outcome, and not how well it predicts its own.",
            )
    if job.unknown_unit:
        yield Verdict(
            "untested",
            "No chance of survival is given or judged, since a unit of time is unknown.",
            f"The order of patients needs none. {job.unknown_unit}",
        )


def loses_half(pooled: Metric, within: Metric) -> bool:
    """Of its excess over chance, when only like patients are compared."""
    return within.value - CHANCE < (pooled.value - CHANCE) / 2


def _doubts_about_sites(findings: Findings, pooled: Metric) -> Iterator[Verdict]:
    cohort, task = pooled.cohort, pooled.task
    if not ((tests := _site_tests(findings, pooled)) and may_be_the_sites(*tests)):
        return
    evidence = (
        f"It {'cannot be checked' if tests[0].note else 'is not shown'} within sites, and the "
        "scores differ between them, so the model may have learned their stain or scanner."
    )
    sites = {(s.cohort, findings.job.sites[s.patient_id]) for s in findings.usable}
    unseen = not any((DEVELOPMENT, site) in sites for own, site in sites if own == cohort)
    if unseen and findings.job.given != "model":
        evidence += " None of these sites trained the model, which makes that less likely."
    if auc := findings.cluster_summary.site_auc:
        evidence += f" The mix of tissue patterns predicts the site with an AUC of {auc:.2f}."
    yield Verdict("none", f"The {task} signal {where(cohort)} may be the site's.", evidence)


def _about_regions(findings: Findings) -> Iterator[Verdict]:
    fits = [fit for fit in findings.regions.fits if fit.labeller]
    if lacking := [fit for fit in fits if not fit.found]:
        if lacking[0].head:
            cause = "Among the training patients, hot tiles do not clearly predict better than "
            cause += "both chance and cold tiles"
        else:
            cause = "The weak labeller is no better than chance, or the network's map is constant"
        yield Verdict(
            "none",
            "No region was found"
            + (" in some folds." if all(f.fold != "final" for f in lacking) else "."),
            f"{cause} (folds: {', '.join(fit.fold for fit in lacking)}), so the hot and cold "
            "tiles there may be arbitrary.",
        )
    losses = [
        f"{arm} is {-gain.difference:.2f} below {gain.reference} ({cohort})"
        for cohort in findings.cohorts
        for arm in findings.job.arms
        for endpoint in findings.endpoints
        if findings.job.arm_rows[arm].network
        and not findings.job.arm_rows[arm].covariates
        and (gain := findings.gain(cohort, endpoint.name, arm))
        if gain.difference < 0
    ]
    if losses:
        evidence = f"In C-index, on the held-out patients that both scored, {'; '.join(losses)}."
        yield Verdict("none", "DOVER's choice of tiles loses to using all tiles.", evidence)


def _quoted(columns: list[str]) -> str:
    return listed([f'"{name}"' for name in columns])


def sources(job: Reported) -> str:
    """The columns that the model learned from."""
    if not job.learned_from:
        judged = [name for columns in job.columns.values() for name in columns]
        unknown = "The model does not record which columns it learned from."
        return unknown + (f" It is judged on {_quoted(judged)}." if judged else "")
    learned = [f"{task} from {_quoted(columns)}" for task, columns in job.learned_from.items()]
    return f"The model learned {', and '.join(learned)}."
