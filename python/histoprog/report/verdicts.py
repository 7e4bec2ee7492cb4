"""The result in plain words, and the reasons to distrust it."""

from collections import Counter
from collections.abc import Iterator

from histoprog.formats.cohort import DEVELOPMENT, Task
from histoprog.formats.evaluation import (
    HEADLINE_METRIC,
    SIGNIFICANT,
    WITHIN_LABEL,
    Comparison,
    Metric,
    Miscalibration,
)
from histoprog.formats.study import Reported
from histoprog.report.findings import Findings
from histoprog.report.wording import (
    METRIC_NAMES,
    Verdict,
    count,
    interval,
    listed,
    p_value,
    where,
    with_interval,
)

# What a model learned, and whether it is judged on that outcome, in a known unit of time.


def _quoted(columns: list[str]) -> str:
    return listed([f'"{name}"' for name in columns])


def endpoints(job: Reported) -> str:
    if not job.learned_from:
        judged = [name for columns in job.columns.values() for name in columns]
        unknown = "The model does not record which columns it learned from."
        return unknown + (f" It is judged on {_quoted(judged)}." if judged else "")
    learned = [f"{task} from {_quoted(columns)}" for task, columns in job.learned_from.items()]
    return f"The model learned {', and '.join(learned)}."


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


# Reasons to distrust a result. The report gives them before the result itself.

CHANCE = 0.5


def doubts(findings: Findings) -> Iterator[Verdict]:
    yield from doubts_about_endpoints(findings.job)
    yield from _about_regions(findings)
    if seen := findings.shaped_the_atlas:
        yield Verdict(
            "untested",
            f"The given atlas was made from {count(seen, 'slide')} of this study.",
            "It saw no outcome, but their tiles were not held out of it. Leave out --atlas for "
            "figures that are held out in full.",
        )


def loses_half(pooled: Metric, within: Metric) -> bool:
    """Of its excess over chance, when only like patients are compared."""
    return within.value - CHANCE < (pooled.value - CHANCE) / 2


def doubts_about_sites(findings: Findings, task: Task, cohort: str) -> Iterator[Verdict]:
    """Speak up where most of a signal is gone within sites, or cannot be shown there."""
    name, arm = HEADLINE_METRIC[task], findings.primary(task)
    pooled = findings.metric(cohort, task, arm, name)
    within = findings.metric(cohort, task, arm, f"{name}_within_site")
    if not (pooled and within and findings.has_signal(pooled)):
        return
    # Scores that are alike at every site owe nothing to it, however few its pairs are.
    by_site = findings.metric(cohort, task, arm, "score_by_site_p")
    if by_site and by_site.value > SIGNIFICANT:
        return
    holds = not (within.note or loses_half(pooled, within))
    if holds and (within.ci_low or 0) > CHANCE:
        return
    evidence = f"The {METRIC_NAMES[name]} is {pooled.value:.2f} over all pairs of patients, "
    if within.note:
        evidence += "but no two patients of one site can be compared."
    elif holds or (within.ci_high or 1) >= pooled.value:
        evidence += f"and {with_interval(within)} within sites, where pairs are too few to tell."
    else:
        evidence += (
            f"but {with_interval(within)} between patients of one site. So the model mostly tells "
            "sites apart, whose outcomes differ, and it may have learned their stain or scanner."
        )
    sites = {(s.cohort, findings.job.sites[s.patient_id]) for s in findings.usable}
    unseen = not any((DEVELOPMENT, site) in sites for own, site in sites if own == cohort)
    if unseen and findings.job.given != "model":
        evidence += " None of these sites trained the model, which makes that less likely."
    if auc := findings.cluster_summary.site_auc:
        evidence += f" The mix of tissue patterns predicts the site with an AUC of {auc:.2f}."
    yield Verdict("none", f"The {task} signal {where(cohort)} may be the site's.", evidence)


def _about_regions(findings: Findings) -> Iterator[Verdict]:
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
        f"{arm} is {-gain.difference:.2f} below {gain.reference} ({cohort})"
        for cohort in findings.cohorts
        for arm in findings.job.arms
        if findings.job.arm_rows[arm].network and (gain := findings.gain(cohort, "survival", arm))
        if gain.difference < 0
    ]
    if losses:
        evidence = f"In C-index, on the held-out patients that both scored, {'; '.join(losses)}."
        yield Verdict("none", "DOVER's choice of tiles loses to using all tiles.", evidence)


# The result in plain words. It rests on the primary arm alone.

_MOST_LABELS = 8


def verdicts(findings: Findings) -> Iterator[Verdict]:
    for problem in findings.qc_summary.problems:
        yield Verdict("untested", "The study stopped.", problem)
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
    until, tasks = findings.job.parameters["until"], findings.job.outcomes.tasks
    if findings.job.given == "model" and not until and not tasks:
        evidence = "predictions.csv has the scores. No outcomes were given to judge them by."
        yield Verdict(
            "untested", "The frozen model was applied.", f"{_progress(findings)} {evidence}"
        )
        return
    if until or not tasks:
        cause = f"The run stopped at --until {until}." if until else "No outcomes were given."
        yield Verdict("untested", "No model was fitted.", f"{cause} {_progress(findings)}")
        return
    yield from doubts(findings)
    for task in filter(findings.primary, tasks):
        for cohort in findings.cohorts:
            yield from doubts_about_sites(findings, task, cohort)
            if gain := findings.gain(cohort, task, "clusters-clinical"):
                yield _judge_gain(findings, gain)
        name = HEADLINE_METRIC[task]
        found = [findings.metric(c, task, findings.primary(task), name) for c in findings.cohorts]
        if not any(found):
            yield _untested(findings, task)
            continue
        for judged in filter(None, found):
            yield _judge(findings, judged)
            if task == "survival" and (gap := findings.miscalibration(judged.cohort, judged.arm)):
                yield _judge_calibration(findings, gap)
        for cohort, metric in zip(findings.cohorts, found, strict=True):
            if not metric and cohort != DEVELOPMENT:
                cause = "It has no two scored patients whose outcomes can be compared."
                yield Verdict(
                    "untested", f"{task.capitalize()} could not be tested {where(cohort)}.", cause
                )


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
    if findings.job.given == "model":
        cause = "The frozen model scored no two patients whose outcomes can be compared."
    return Verdict("untested", f"{task.capitalize()} could not be tested.", cause)


def _judge_gain(findings: Findings, gain: Comparison) -> Verdict:
    adds = (gain.ci_low or 0) > 0 and gain.p <= SIGNIFICANT
    patients = {s.patient_id for s in findings.usable if s.cohort == gain.cohort}
    known = {
        name: [values[patient] for patient in patients & values.keys()]
        for name, values in findings.job.covariates.items()
    }
    covariates = listed([name for name, values in known.items() if len(set(values)) > 1])
    if not covariates:
        headline = (
            f"For {gain.task}, the image cannot be set against the covariates {where(gain.cohort)}."
        )
        return Verdict("untested", headline, "They are all missing or constant there.")
    verb = "adds" if adds else "is not shown to add"
    evidence = (
        f"With the mix of tissue patterns, the {METRIC_NAMES[gain.metric]} changes by "
        f"{gain.difference:+.3f} (95% CI {interval(gain.ci_low, gain.ci_high, 3)}; paired "
        f"p = {p_value(gain.p)}; n = {gain.n:,})"
    )
    if alone := findings.metric(gain.cohort, gain.task, gain.reference, gain.metric):
        evidence += f", from {alone.value:.2f} with the covariates alone"
    if lacking := [
        f"{n} for {len(patients) - len(v)}" for n, v in known.items() if len(v) < len(patients)
    ]:
        evidence += f". Imputed: {', '.join(lacking)} of {count(len(patients), 'patient')}"
    headline = f"For {gain.task}, the image {verb} to {covariates} {where(gain.cohort)}."
    return Verdict("signal" if adds else "none", headline, f"{evidence}.")


def _judge_calibration(findings: Findings, gap: Miscalibration) -> Verdict:
    unit, patients = findings.job.time_unit, count(gap.n, "patient")
    when = f"{gap.horizon:,g} {unit}" if unit else f"time {gap.horizon:,g}"
    who = f"the {patients}" if gap.of_everyone else f"a group of {patients} with like scores"
    evidence = (
        f"At {when}, the model predicts {gap.predicted:.0%} survival for {who}, where "
        f"{gap.observed:.0%} is seen (95% CI {gap.ci_low:.0%} to {gap.ci_high:.0%}; "
        f"p = {p_value(gap.p)}). Do not use its chances of survival for such patients. "
        "The C-index judges only their order."
    )
    return Verdict("none", f"Calibration has failed {where(gap.cohort)}.", evidence)


def _within_labels(findings: Findings, within: Metric) -> str:
    """The largest labels come first."""
    own = [
        metric
        for metric in findings.evaluation.metrics
        if (metric.cohort, metric.arm) == (within.cohort, within.arm)
        and metric.metric.startswith(f"{WITHIN_LABEL}=")
    ]
    each = [
        f"{metric.metric.partition('=')[2]} {with_interval(metric)}"
        for metric in sorted(own, key=lambda metric: -metric.n)[:_MOST_LABELS]
    ]
    if len(own) > _MOST_LABELS:
        each.append(f"{len(own) - _MOST_LABELS} more in metrics.csv")
    text = f" Between patients of one label it is {with_interval(within)}"
    return f"{text}: {listed(each)}." if each else f"{text}."


def _judge(findings: Findings, metric: Metric) -> Verdict:
    task, name = metric.task, metric.metric
    p = findings.metric(metric.cohort, task, metric.arm, f"{name}_p")
    signal = findings.has_signal(metric)
    headline = f"There is {'a' if signal else 'no'} {task} signal {where(metric.cohort)}."
    arm = findings.job.arm_rows[metric.arm]
    evidence = (
        f"From {arm.summary}, the {METRIC_NAMES[name]} is {metric.value:.2f}, "
        f"where chance is 0.50 (95% CI {interval(metric.ci_low, metric.ci_high)}; "
        f"permutation p = {p_value(p)}; "
        f"{count(metric.n, 'patient' if task == 'survival' else 'slide')})."
    )
    if pooled := findings.metric(metric.cohort, task, metric.arm, f"{name}_unstratified"):
        strata = findings.job.parameters["strata"]
        evidence += (
            f" That is within strata of {strata}; across them it would be {pooled.value:.2f}."
        )
    if within := findings.metric(metric.cohort, task, metric.arm, WITHIN_LABEL):
        evidence += _within_labels(findings, within)
        if signal and loses_half(metric, within):
            if (within.ci_low or 0) > CHANCE:
                evidence += " So most of the signal comes from telling the labels apart."
            else:
                signal = False
                headline = f"{headline.removesuffix('.')}, but none is shown within labels."
                evidence += " So the model may only tell the labels apart, whose survival differs."
    if not signal:
        evidence += " An effect too weak for a study of this size is not ruled out."
    return Verdict("signal" if signal else "none", headline, evidence)
