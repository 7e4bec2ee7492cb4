"""Where the cohort's slides and patients went, and a paper's first table."""

from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from histoprog.cohort.levels import in_natural_order
from histoprog.formats.cohort import Specimen
from histoprog.report.findings import Findings
from histoprog.report.wording import count, share

Table = list[tuple[str, list[int]]]


def selection_flow(findings: Findings) -> list[tuple[str, int]]:
    """The steps before there are cohorts."""
    job, where = findings.job, findings.job.parameters.get("where")
    dropped, patients = job.dropped, len({specimen.patient_id for specimen in job.specimens})
    steps = [
        ("Patients in the samplesheet", patients + dropped.patients),
        (f"– dropped by --where {where}", dropped.patients),
        ("Slides in the samplesheet", len(job.specimens) + dropped.slides),
        (f"– dropped by --where {where}", dropped.slides),
        *[("– of those, for lack of a value", dropped.without_value)] * bool(dropped.without_value),
    ]
    return steps if where else []


def cohort_flow(findings: Findings) -> Table:
    """One row for each step, with a count for each cohort."""
    statuses = findings.qc_summary.statuses
    unusable, kept = set(findings.qc_summary.unusable), {each.key for each in findings.usable}

    def slides(test: Callable[[Specimen], bool]) -> list[int]:
        chosen = [s.cohort for s in findings.job.specimens if test(s)]
        return [chosen.count(cohort) for cohort in findings.cohorts]

    def patients(test: Callable[[Specimen], bool]) -> list[int]:
        chosen = {s.patient_id: s.cohort for s in findings.job.specimens if test(s)}
        return [list(chosen.values()).count(cohort) for cohort in findings.cohorts]

    def tiles(counts: dict[str, int]) -> list[int]:
        return [
            sum(counts.get(s.key, 0) for s in findings.usable if s.cohort == cohort)
            for cohort in findings.cohorts
        ]

    nuclei, spoilt = findings.qc_summary.nuclei_tiles, findings.artefact_tiles
    clean = {key: status.tiles for key, status in statuses.items()}
    skipped = {key: status.skipped_tiles for key, status in statuses.items()}
    shows_clean = not nuclei or findings.qc_summary.origin is not None
    rows = [
        ("Patients given", patients(lambda _: True)),
        ("Slides given", slides(lambda _: True)),
        ("– unreadable", slides(lambda s: statuses[s.key].status == "unreadable")),
        ("– excluded", slides(lambda s: statuses[s.key].status == "excluded")),
        (
            "– without a tile",
            slides(lambda s: statuses[s.key].status == "ok" and s.key in unusable),
        ),
        *[("– all artefact", slides(lambda s: s.key in findings.only_artefacts))] * bool(spoilt),
        ("Slides used", slides(lambda s: s.key in kept)),
        *([("Tiles embedded" if nuclei else "Tiles", tiles(clean))] if shows_clean else []),
        *([("– in artefact clusters", tiles(spoilt))] if spoilt else []),
        *([("More tiles, beyond --max_tiles", tiles(skipped))] if any(skipped.values()) else []),
        *([("Tiles of 128 µm with nuclei", tiles(nuclei))] if nuclei else []),
        ("Patients with a used slide", patients(lambda s: s.key in kept)),
    ]
    cohorts = [[s for s in findings.usable if s.cohort == cohort] for cohort in findings.cohorts]
    for endpoint in findings.endpoints:
        columns = [dict(endpoint.counts(own)) for own in cohorts]
        rows += [(step, [column[step] for column in columns]) for step in columns[0]]
    return rows


def kept_tiles(findings: Findings, key: str) -> str:
    """Those of one slide, on each grid that the study uses."""
    qc_summary = findings.qc_summary
    clean = count(qc_summary.statuses[key].tiles, "tile")
    if key not in qc_summary.nuclei_tiles:
        skipped = qc_summary.statuses[key].skipped_tiles
        return f"{clean} embedded and {skipped:,} more kept" if skipped else f"{clean} kept"
    small = f"{count(qc_summary.nuclei_tiles[key], 'tile')} of 128 µm kept for their nuclei"
    return small if key in qc_summary.unembedded else f"{small}, {clean} embedded"


def dropped_tiles(findings: Findings) -> dict[str, int]:
    totals = Counter[str]()
    for status in findings.qc_summary.statuses.values():
        totals.update(status.dropped_tiles)
    return dict(sorted(totals.items()))


def most_damaged(findings: Findings) -> list[Specimen]:
    """The slides that were left out come first, and then the others by their lost tissue."""
    unusable = set(findings.qc_summary.unusable)

    def damage(specimen: Specimen) -> tuple[bool, float]:
        status = findings.qc_summary.statuses[specimen.key]
        return specimen.key not in unusable, -sum(status.lost_shares.values())

    return sorted(findings.job.specimens, key=damage)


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
        levels = in_natural_order(value for value in values.values() if isinstance(value, str))
        yield from (
            (f"{name}: {each}, n (%)", share(own.count(each), len(patients))) for each in levels
        )
        if not levels:
            yield f"{name}, median (IQR)", quartiles(np.array(own, float).tolist())
        if any(specimen.patient_id not in values for specimen in findings.usable):
            yield f"{name}: missing, n (%)", share(len(patients) - len(own), len(patients))
    for endpoint in findings.endpoints:
        yield from endpoint.characteristics(slides, job)


def quartiles(values: list[float]) -> str:
    if not values:
        return "–"
    return "{:.4g} ({:.4g} to {:.4g})".format(*np.percentile(values, [50, 25, 75]))
