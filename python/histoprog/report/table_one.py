"""A paper's first table: the patients of each cohort who have a used slide."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from histoprog.artefacts.cohort import Specimen
from histoprog.cohort.follow_up import still_followed
from histoprog.cohort.units import Survival, units_of, with_truth
from histoprog.report.findings import Findings


def table_one(findings: Findings) -> list[dict[str, str]]:
    """A row for each characteristic, with a column for each cohort."""
    columns = {
        f"{cohort} cohort": dict(
            _describe(findings, [s for s in findings.usable if s.cohort == cohort])
        )
        for cohort in findings.cohorts
    }
    return [
        {"Characteristic": name} | {cohort: cells[name] for cohort, cells in columns.items()}
        for name in next(iter(columns.values()))
    ]


def _describe(findings: Findings, slides: list[Specimen]) -> Iterator[tuple[str, str]]:
    job, patients = findings.job, sorted({slide.patient_id for slide in slides})
    yield "Patients", f"{len(patients):,}"
    yield "Slides", f"{len(slides):,}"
    if job.sites:
        yield "Sites", f"{len({job.sites[patient] for patient in patients}):,}"
    for name, values in job.covariates.items():
        own = [values[patient] for patient in patients if patient in values]
        levels = sorted({value for value in values.values() if isinstance(value, str)})
        yield from (
            (f"{name}: {each}, n (%)", _share(own.count(each), len(patients))) for each in levels
        )
        if not levels:
            yield f"{name}, median (IQR)", _quartiles(np.array(own, float).tolist())
        if any(specimen.patient_id not in values for specimen in findings.usable):
            yield f"{name}: missing, n (%)", _share(len(patients) - len(own), len(patients))
    labels = Counter(job.outcomes.subtype.get(slide.slide_id) for slide in slides)
    for label in sorted(set(job.outcomes.subtype.values())):
        yield f"Subtype {label}, slides (%)", _share(labels[label], len(slides))
    _, outcome = with_truth("survival", units_of("survival", slides), job.outcomes)
    if job.outcomes.survival and isinstance(outcome, Survival):
        yield "With follow-up, n (%)", _share(len(outcome.time), len(patients))
        yield "Events, n (% of those)", _share(int(outcome.event.sum()), len(outcome.time))
        unit = f", {job.time_unit}" if job.time_unit else ""
        yield f"Median follow-up by reverse Kaplan–Meier{unit}", _follow_up(outcome)


def _share(count: int, total: int) -> str:
    return f"{count:,} ({100 * count / total:.0f})" if total else "–"


def _quartiles(values: list[float]) -> str:
    if not values:
        return "–"
    return "{:.4g} ({:.4g} to {:.4g})".format(*np.percentile(values, [50, 25, 75]))


def _follow_up(outcome: Survival) -> str:
    times = np.sort(outcome.time)
    if not len(times):
        return "–"
    halved = times[still_followed(outcome, np.nextafter(times, np.inf)) <= 0.5]
    return f"{halved[0]:.4g}" if len(halved) else "not reached"
