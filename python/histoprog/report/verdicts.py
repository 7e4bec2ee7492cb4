"""The result in plain words. It rests on the primary arm alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from histoprog.artefacts.cohort import DEVELOPMENT, Task
from histoprog.artefacts.evaluation import HEADLINE_METRIC, SIGNIFICANT, Metric
from histoprog.models.arms import ARMS
from histoprog.report.findings import Findings
from histoprog.report.wording import METRIC_NAMES, count, interval, p_value

_PREDICTS: dict[Task, str] = {"survival": "predict survival", "subtype": "tell subtypes apart"}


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
    for task in tasks:
        name = HEADLINE_METRIC[task]
        found = [findings.metric(c, task, findings.primary, name) for c in findings.cohorts]
        if not any(found):
            yield _untested(findings, task)
        yield from (_judge(findings, metric) for metric in found if metric)


def _progress(findings: Findings) -> str:
    usable, given = len(findings.usable), count(len(findings.job.specimens), "slide")
    clusters = f", and show {count(len(findings.clusters), 'tissue pattern')}"
    return f"{usable:,} of {given} can be used{clusters if findings.clusters else ''}."


def _untested(findings: Findings, task: Task) -> Verdict:
    fitted = findings.metric(DEVELOPMENT, task, findings.primary, HEADLINE_METRIC[task], "train")
    cause = (
        "A model was fitted, but no held-out patient has an outcome to judge it by."
        if fitted
        else "There are too few patients or events for a model."
    )
    return Verdict("untested", f"{task.capitalize()} could not be tested.", cause)


def _judge(findings: Findings, metric: Metric) -> Verdict:
    task, name = metric.task, metric.metric
    p = findings.metric(metric.cohort, task, metric.arm, f"{name}_p")
    signal = p.value <= SIGNIFICANT if p else (metric.ci_low or 0) > 0.5
    internal = metric.cohort == DEVELOPMENT
    where = "on held-out patients" if internal else f'in the external cohort "{metric.cohort}"'
    headline = (
        f"There is a {task} signal {where}." if signal else f"There is no {task} signal {where}."
    )
    did = "did" if signal else "did not"
    test = f"; permutation p = {p_value(p)}" if p else ""
    evidence = (
        f"{ARMS[metric.arm].summary.capitalize()} {did} {_PREDICTS[task]} detectably better than "
        f"chance: {METRIC_NAMES[name]} {metric.value:.2f}, where chance is 0.50 "
        f"(95% CI {interval(metric.ci_low, metric.ci_high)}{test}; "
        f"{count(metric.n, 'patient' if task == 'survival' else 'slide')})."
    )
    if not signal:
        evidence += " An effect too weak for a study of this size is not ruled out."
    return Verdict("signal" if signal else "none", headline, evidence)
