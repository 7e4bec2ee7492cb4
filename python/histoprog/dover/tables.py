"""The CSV files about relevant regions."""

from pathlib import Path

from histoprog.artefacts.cohort import Specimen
from histoprog.artefacts.relevance import FeatureTest, MappedSlide, PhenotypeShare
from histoprog.artefacts.tables import write_records, write_table

_COLUMNS = ["slide_id", "patient_id", "cohort", "fold", "tiles", "unfamiliar_tiles"]
_COLUMNS += ["relevant_tiles", "no_relevant_tile"]


def write_tables(
    out: Path,
    specimens: list[Specimen],
    slides: list[MappedSlide],
    tests: list[FeatureTest],
    phenotypes: list[PhenotypeShare],
) -> None:
    counts = {s.key: dict(s) | {"no_relevant_tile": not s.relevant_tiles} for s in slides}
    rows = (
        dict(specimen) | counts[specimen.key] for specimen in specimens if specimen.key in counts
    )
    write_table(out / "slides.csv", _COLUMNS, rows)
    write_records(out / "features.csv", FeatureTest, tests)
    if phenotypes:
        write_records(out / "phenotypes.csv", PhenotypeShare, phenotypes)
