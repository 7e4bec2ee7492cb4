"""Read clinical downloads as `--clinical`, and compare every value with what pandas reads.

Usage: python benchmarks/clinical_tables.py FOLDER, which holds the four files named below, and any
downloads in the GDC's newer layout, as gdc_dotted*.tsv.
"""

import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from histoprog.cohort.clinical import ClinicalReader, read_subgroups
from histoprog.cohort.sheet import read_sheet
from histoprog.cohort.sources import ColumnSettings, Source, read_tables

MISSING = ["'--", "not reported", "[Not Available]", "[Not Applicable]", "[Unknown]"]
MISSING += ["[Discrepancy]", "[Not Evaluated]", "Unknown"]
Download = tuple[Path, list[str], list[str], pd.DataFrame]
"""The file, its patient, time, event and label columns, its covariates, and pandas' reading."""


def downloads(folder: Path) -> Iterator[Download]:
    path = folder / "cbioportal_data_clinical_patient.txt"
    frame = pd.read_csv(path, sep="\t", skiprows=4, na_values=MISSING)
    frame = frame.assign(time=frame.OS_MONTHS, event=frame.OS_STATUS == "1:DECEASED")
    columns = ["PATIENT_ID", "OS_MONTHS", "OS_STATUS", "HISTOLOGICAL_DIAGNOSIS"]
    yield path, columns, ["AGE", "AJCC_PATHOLOGIC_TUMOR_STAGE"], frame

    path = folder / "gdc_clinical.tsv"
    frame = pd.read_csv(path, sep="\t", na_values=MISSING)
    dead = frame.vital_status == "Dead"
    frame = frame.assign(
        time=frame.days_to_death.where(dead, frame.days_to_last_follow_up), event=dead
    )
    columns = ["case_submitter_id", "days_to_death,days_to_last_follow_up", "vital_status"]
    yield path, [*columns, "project_id"], ["days_to_birth", "ajcc_pathologic_stage"], frame

    for path in sorted(folder.glob("gdc_dotted*.tsv")):
        frame = pd.read_csv(path, sep="\t", na_values=[*MISSING, "Not Reported"], low_memory=False)
        frame = frame[frame["diagnoses.diagnosis_is_primary_disease"].eq(True)]
        times = ["demographic.days_to_death", "diagnoses.days_to_last_follow_up"]
        dead = frame["demographic.vital_status"].map({"Dead": True, "Alive": False})
        frame = frame.assign(time=frame[times[0]].where(dead.eq(True), frame[times[1]]), event=dead)
        columns = ["cases.submitter_id", ",".join(times), "demographic.vital_status"]
        covariates = ["demographic.age_at_index", "diagnoses.ajcc_pathologic_stage"]
        yield path, [*columns, "project.project_id"], covariates, frame

    path = folder / "xena_TCGA-LUAD.survival.tsv"
    frame = pd.read_csv(path, sep="\t")
    frame = frame.assign(time=frame._OS, event=frame._OS_IND)
    frame["_PATIENT"] = frame._PATIENT.str.replace(".", "-")
    yield path, ["_PATIENT", "_OS", "_OS_IND", ""], [], frame

    path = folder / "TCGA-CDR-SupplementalTableS1.xlsx"
    frame = pd.read_excel(path, na_values=MISSING)
    frame = frame.assign(time=frame["OS.time"], event=frame.OS)
    covariates = ["age_at_initial_pathologic_diagnosis", "ajcc_pathologic_tumor_stage"]
    yield path, ["bcr_patient_barcode", "OS.time", "OS", "type"], covariates, frame


def compare(download: Download, scratch: Path) -> bool:
    path, (patient, time_column, event, label), covariates, frame = download
    frame = frame.drop_duplicates(patient).set_index(patient)
    slides = scratch / "slides.csv"
    slides.write_text("slide,patient_id\n" + "".join(f"{p}.svs,{p}\n" for p in frame.index))
    settings = ColumnSettings(
        patient_column=patient, time_column=time_column, event_column=event, label_column=label
    )
    start = time.process_time()
    tables = read_tables(Source(slides), Source(path), settings)
    sheet = read_sheet(tables)
    seconds = time.process_time() - start
    reader = ClinicalReader(tables.both, sheet.rows)
    survival = {
        r.patient_id: (r.time, r.event) for r in sheet.rows if None not in (r.time, r.event)
    }
    known = frame.dropna(subset=["time", "event"])
    checks = [
        survival == {row.Index: (row.time, bool(row.event)) for row in known.itertuples()},
        {row.slide_id: row.label for row in sheet.rows if row.label}
        == (frame[label].dropna().to_dict() if label else {}),
        *(reader.read(n, "--covariates") == frame[n].dropna().to_dict() for n in covariates),
    ]
    for name in covariates[1:]:
        groups = {f"{name}={level}": sorted(rows.index) for level, rows in frame.groupby(name)}
        checks.append(read_subgroups(name, reader) == groups)
        checks.append(reader.groups(name, "--strata") == frame[name].fillna("unknown").to_dict())
    problems = tables.problems + sheet.problems + reader.problems
    print(
        f"{path.name}: {len(frame):,} patients, {len(survival):,} with survival, "
        f"{sum(event for _, event in survival.values()):,} events; "
        f"{sum(checks)} of {len(checks)} comparisons equal; {seconds:.1f} CPU s"
    )
    for line in problems[:10] + sheet.notes:
        print(" ", line)
    return all(checks) and not problems


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        agreed = [compare(each, Path(scratch)) for each in downloads(Path(sys.argv[1]))]
    sys.exit(not all(agreed))
