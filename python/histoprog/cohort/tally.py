"""Account for every slide, and decide whether the study can go on."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from histoprog.artefacts.cohort import DEVELOPMENT, Specimen
from histoprog.artefacts.embeddings import Origin
from histoprog.artefacts.mask import ARTEFACTS
from histoprog.artefacts.status import SlideStatus
from histoprog.artefacts.tables import write_table
from histoprog.artefacts.tally import Tally

_COLUMNS = ["slide_id", "patient_id", "status", "reason", "mpp", "tiles", "cohort", "tissue_mm2"]
_REASONS = [artefact.reason for artefact in ARTEFACTS]


def tally_slides(
    specimens: list[Specimen],
    statuses: dict[str, SlideStatus],
    origins: dict[str, Origin],
    nuclei_tiles: dict[str, int],
) -> Tally:
    keys = [specimen.key for specimen in specimens]
    statuses = {key: _explained(statuses[key], nuclei_tiles.get(key)) for key in keys}
    usable = {key for key in keys if statuses[key].usable or nuclei_tiles.get(key)}
    return Tally(
        statuses=statuses,
        nuclei_tiles={key: nuclei_tiles[key] for key in keys if key in nuclei_tiles},
        unusable=[key for key in keys if key not in usable],
        unembedded=[key for key in keys if key not in origins],
        problems=list(_problems([s for s in specimens if s.key in usable], origins)),
    )


def _explained(status: SlideStatus, nuclei_tiles: int | None) -> SlideStatus:
    """A slide's status depends on no grid, so it can be fine and still yield nothing on one."""
    if nuclei_tiles:
        return status.model_copy(update={"status": "ok"})
    if status.status != "ok":
        return status
    lacks = {
        "no tile holds enough clean tissue (a smaller --tile_mpp may help)": not status.tiles,
        "no tile shows enough nuclei, which takes a scan at 2 µm/px or finer": nuclei_tiles == 0,
    }
    return status.model_copy(update={"reason": "; ".join(text for text in lacks if lacks[text])})


def _problems(usable: list[Specimen], origins: dict[str, Origin]) -> Iterator[str]:
    if not any(specimen.cohort == DEVELOPMENT for specimen in usable):
        yield "No development slide is usable. slides.csv gives the reason for each."
    slides = defaultdict(list)
    for specimen in usable:
        if specimen.key in origins:
            slides[origins[specimen.key]].append(specimen.slide_id)
    if len(slides) > 1:
        differing = [f for f in Origin.model_fields if len({getattr(o, f) for o in slides}) > 1]
        kinds = "; ".join(f"{len(ids)} like {ids[0]} have {kind}" for kind, ids in slides.items())
        yield (
            f"The slides' embeddings differ in {', '.join(differing)}: {kinds}. "
            "They cannot be compared, so embed all slides in one way."
        )


def write_slides_table(path: Path, specimens: list[Specimen], tally: Tally) -> None:
    columns = [*_COLUMNS, *(f"{a}_{what}" for what in ("share", "tiles") for a in _REASONS)]
    rows = (
        _row(s, tally.statuses[s.key]) | {"nuclei_tiles": tally.nuclei_tiles.get(s.key)}
        for s in specimens
    )
    write_table(path, columns + (["nuclei_tiles"] if tally.nuclei_tiles else []), rows)


def _row(specimen: Specimen, status: SlideStatus) -> dict[str, object]:
    row = dict(specimen) | dict(status)
    for artefact in _REASONS if status.tissue_mm2 is not None else ():
        row[f"{artefact}_share"] = round(status.lost_shares.get(artefact, 0), 4)
        row[f"{artefact}_tiles"] = status.dropped_tiles.get(artefact, 0)
    return row
