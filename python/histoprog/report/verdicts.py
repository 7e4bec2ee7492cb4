"""The result in plain words. It rests on the primary arm alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from histoprog.artefacts.cohort import DEVELOPMENT, Task
from histoprog.artefacts.evaluation import HEADLINE_METRIC, SIGNIFICANT, Metric
from histoprog.models.arms import ARMS
from histoprog.report.findings import Findings
from histoprog.report.wording import METRIC_NAMES, count, interval, p_value


@dataclass(frozen=True)
class Verdict:
    kind: Literal["signal", "none", "untested"]
    headline: str
    evidence: str


def verdicts(findings: Findings) -> Iterator[Verdict]:
    until, tasks = findings.job.parameters["until"], findings.job.outcomes.tasks
    for problem in findings.tally.problems:
        yield Verdict("untested", "The study stopped.", problem)
    if findings.tally.problems:
        return
    if until or not tasks:
        cause = f"The run stopped at --until {until}." if until else "No outcomes were given."
        yield Verdict("untested", "No model was fitted.", f"{cause} {_progress(findings)}")
        return
    yield from _doubts_about_regions(findings)
    for task in filter(findings.primary, tasks):
        name = HEADLINE_METRIC[task]
        found = [findings.metric(c, task, findings.primary(task), name) for c in findings.cohorts]
        if not any(found):
            yield _untested(findings, task)
        yield from (_judge(findings, metric) for metric in found if metric)


def _progress(findings: Findings) -> str:
    usable, given = len(findings.usable), count(len(findings.job.specimens), "slide")
    clusters = f", and show {count(len(findings.clusters), 'tissue pattern')}"
    return f"{usable:,} of {given} can be used{clusters if findings.clusters else ''}."


def _untested(findings: Findings, task: Task) -> Verdict:
    fitted = findings.metric(
        DEVELOPMENT, task, findings.primary(task), HEADLINE_METRIC[task], "train"
    )
    cause = (
        "A model was fitted, but no held-out patient has an outcome to judge it by."
        if fitted
        else "There are too few patients or events for a model."
    )
    return Verdict("untested", f"{task.capitalize()} could not be tested.", cause)


def _judge(findings: Findings, metric: Metric) -> Verdict:
    task, name = metric.task, metric.metric
    exact = findings.metric(metric.cohort, task, metric.arm, f"{name}_p")
    p = exact or findings.metric(metric.cohort, task, metric.arm, f"{name}_p_conditional")
    signal = p is not None and p.value <= SIGNIFICANT
    internal = metric.cohort == DEVELOPMENT
    where = "on held-out patients" if internal else f'in the external cohort "{metric.cohort}"'
    headline = (
        f"There is a {task} signal {where}." if signal else f"There is no {task} signal {where}."
    )
    evidence = (
        f"From {ARMS[metric.arm].summary}, the {METRIC_NAMES[name]} is {metric.value:.2f}, "
        f"where chance is 0.50 (95% CI {interval(metric.ci_low, metric.ci_high)}; "
        f"permutation p = {p_value(p)}; "
        f"{count(metric.n, 'patient' if task == 'survival' else 'slide')})."
    )
    if signal and not exact:
        evidence += (
            " The models were not refitted for this p, so it is conditional on them, "
            "and claims a signal too readily."
        )
    if not signal:
        evidence += " An effect too weak for a study of this size is not ruled out."
    return Verdict("signal" if signal else "none", headline, evidence)


def _doubts_about_regions(findings: Findings) -> Iterator[Verdict]:
    fits = findings.regions.fits
    if noisy := [fit.fold for fit in fits if fit.labeller and not fit.labeller.beats_chance]:
        yield Verdict(
            "none",
            "DOVER's weak labeller is no better than chance.",
            f"The interval of its AUC reaches 0.5 (folds: {', '.join(noisy)}), so its labels are "
            "noise there, and so are the maps learned from them.",
        )
    if flat := [fit.fold for fit in fits if any(n.constant for n in fit.networks.values())]:
        yield Verdict(
            "none",
            "A region network draws a constant map.",
            f"It scores all tissue alike (folds: {', '.join(flat)}), so its hot and cold tiles "
            "are arbitrary.",
        )
    losses = [
        f"{arm} is {-gain:.2f} below {rival} ({row.cohort})"
        for row in findings.evaluation.comparisons
        for arm, rival, gain in (
            (row.arm, row.reference, row.difference),
            (row.reference, row.arm, -row.difference),
        )
        if ARMS[arm].all_tiles == rival and gain < 0
    ]
    if losses:
        evidence = f"In C-index, on the held-out patients that both scored, {'; '.join(losses)}."
        yield Verdict("none", "DOVER's choice of tiles loses to using all tiles.", evidence)
