"""Read the tables that come back from the two review pages."""

import re
from collections.abc import Iterator
from unicodedata import normalize

from histoprog.cohort.table import Line, Table
from histoprog.formats.cohort import ClusterReview, Decision

QC_ANCHORS = ("decision",)
CLUSTER_ANCHORS = ("cluster",)
_DECISIONS: dict[str, Decision] = {"keep": "keep", "exclude": "exclude"}
_FLAGS = dict.fromkeys(("yes", "y", "true", "1", "x"), True)
_FLAGS |= dict.fromkeys(("no", "n", "false", "0", ""), False)


def read_decisions(table: Table, slides: set[str], problems: list[str]) -> dict[str, Decision]:
    """By slide ID. An empty decision leaves the slide to QC."""
    decisions: dict[str, Decision] = {}
    # A Mac may save an accented letter as two characters.
    known = {normalize("NFC", slide): slide for slide in slides}
    for line in _lines(table, ("slide_id",), problems):
        slide, said = line.cells.get("slide_id", ""), line.cells.get("decision", "")
        slide = slide if slide in slides else known.get(normalize("NFC", slide), slide)
        decision = _DECISIONS.get(said.casefold())
        if not said:
            continue
        if slide not in slides:
            problems.append(f'{line.where}: "slide_id" is "{slide}", which the samplesheet lacks.')
        elif decision is None:
            problems.append(f'{line.where}: "decision" is "{said}". Write keep or exclude.')
        elif decisions.setdefault(slide, decision) != decision:
            problems.append(f"{line.where}: {slide} is both kept and excluded. Delete one row.")
    return decisions


def read_cluster_review(table: Table, problems: list[str]) -> ClusterReview:
    flag = "artifact" if "artifact" in table.columns else "artefact"
    rows: dict[int, tuple[str, bool]] = {}
    atlases = set()
    for line in _lines(table, ("atlas", "name", flag), problems):
        number, said = line.cells.get("cluster", ""), line.cells.get(flag, "")
        whole = re.fullmatch(r"(\d{1,6})(?:[.,]0+)?", number)
        atlases.add(line.cells.get("atlas", "").casefold())
        if not whole:
            problems.append(f'{line.where}: "cluster" is "{number}". Give the cluster\'s number.')
        elif said.casefold() not in _FLAGS:
            problems.append(f'{line.where}: "{flag}" is "{said}". Write yes or no.')
        elif int(whole[1]) in rows:
            problems.append(f"{line.where}: cluster {whole[1]} has two rows. Delete one.")
        else:
            name = re.sub(r"[\s\x00-\x1f]+", " ", line.cells.get("name", "")).strip()
            rows[int(whole[1])] = name, _FLAGS[said.casefold()]
    if len(atlases - {""}) != 1 and "atlas" in table.columns:
        problems.append(
            f'{table.name}: "atlas" must hold the one name that the cluster review page gives.'
        )
    return ClusterReview(
        atlas=max(atlases, default=None),
        names={cluster: name for cluster, (name, _) in sorted(rows.items()) if name},
        artefacts=sorted(cluster for cluster, (_, artefact) in rows.items() if artefact),
    )


def _lines(table: Table, needed: tuple[str, ...], problems: list[str]) -> Iterator[Line]:
    lacking = [column for column in needed if column not in table.columns]
    problems += table.problems + [
        f'{table.name} has no "{column}" column. Start from the file that the review page saves.'
        for column in lacking
    ]
    yield from () if lacking else table.lines
