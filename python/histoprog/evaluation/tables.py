"""The evaluation's CSV files."""

from pathlib import Path

from histoprog.artefacts.evaluation import Comparison, Control, Evaluation, Metric
from histoprog.artefacts.predictions import Prediction
from histoprog.artefacts.tables import write_records, write_table

_COLUMNS = ["cohort", "task", "arm", "fold", "patient_id", "slide_id", "score", "risk_group"]


def write_tables(out: Path, rows: list[Prediction], evaluation: Evaluation) -> None:
    held_out = [row for row in rows if row.split == "held_out"]
    classes = sorted({label for row in held_out for label in row.probabilities})
    write_table(
        out / "predictions.csv",
        [*_COLUMNS, *(f"p_{label}" for label in classes)],
        (dict(row) | {f"p_{c}": p for c, p in row.probabilities.items()} for row in held_out),
    )
    write_records(out / "metrics.csv", Metric, evaluation.metrics)
    write_records(out / "comparisons.csv", Comparison, evaluation.comparisons)
    controls = (control for refits in evaluation.refits for control in refits.controls)
    write_records(out / "controls.csv", Control, controls)
