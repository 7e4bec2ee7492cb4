"""Read the tables that come back from the two review pages."""

import re
from collections.abc import Iterator
from unicodedata import normalize

from histoprog.cohort.table import Line, Table
from histoprog.formats.cohort import ClusterReview, Decision, Remark

QC_ANCHORS = ("decision",)
CLUSTER_ANCHORS = ("cluster",)
_DECISIONS: dict[str, Decision] = {"keep": "keep", "exclude": "exclude"}
_NUMBER = re.compile(r"(\d{1,6})(?:[.,]0+)?")
_FLAGS = dict.fromkeys(("yes", "y", "true", "1", "x"), True)
_FLAGS |= dict.fromkeys(("no", "n", "false", "0", ""), False)


def read_slide_review(
    table: Table, slides: set[str], problems: list[str]
) -> tuple[dict[str, Decision], dict[str, Remark]]:
    """By slide ID. An empty decision leaves the slide to QC."""
    decisions: dict[str, Decision] = {}
    remarks = {}
    # A Mac may save an accented letter as two characters.
    known = {normalize("NFC", slide): slide for slide in slides}
    for line in _lines(table, ("slide_id",), problems):
        slide, said = line.cells.get("slide_id", ""), line.cells.get("decision", "")
        slide = slide if slide in slides else known.get(normalize("NFC", slide), slide)
        decision = _DECISIONS.get(said.casefold())
        reason, seen = _tidy(line, "reason"), _FLAGS.get(_tidy(line, "seen").casefold(), True)
        if slide in slides and (reason or seen):
            remarks[slide] = Remark(reason=reason, seen=seen)
        if not said:
            continue
        if slide not in slides:
            problems.append(f'{line.where}: "slide_id" is "{slide}", which the samplesheet lacks.')
        elif decision is None:
            problems.append(f'{line.where}: "decision" is "{said}". Write keep or exclude.')
        elif decisions.setdefault(slide, decision) != decision:
            problems.append(f"{line.where}: {slide} is both kept and excluded. Delete one row.")
    return decisions, remarks


def read_cluster_review(table: Table, problems: list[str]) -> ClusterReview:
    flag = "artifact" if "artifact" in table.columns else "artefact"
    rows: dict[int, tuple[str, bool]] = {}
    atlases, merges = set(), dict[int, int]()
    for line in _lines(table, ("atlas", "name", flag), problems):
        number, said = line.cells.get("cluster", ""), line.cells.get(flag, "")
        into = line.cells.get("merge_into", "")
        whole, other = _NUMBER.fullmatch(number), _NUMBER.fullmatch(into)
        atlases.add(line.cells.get("atlas", "").casefold())
        if not whole:
            problems.append(f'{line.where}: "cluster" is "{number}". Give the cluster\'s number.')
        elif said.casefold() not in _FLAGS:
            problems.append(f'{line.where}: "{flag}" is "{said}". Write yes or no.')
        elif into and not other:
            problems.append(f'{line.where}: "merge_into" is "{into}". Give a cluster\'s number.')
        elif int(whole[1]) in rows:
            problems.append(f"{line.where}: cluster {whole[1]} has two rows. Delete one.")
        else:
            rows[int(whole[1])] = _tidy(line, "name"), _FLAGS[said.casefold()]
            merges |= {int(whole[1]): int(other[1])} if other else {}
    if len(atlases - {""}) != 1 and "atlas" in table.columns:
        problems.append(
            f'{table.name}: "atlas" must hold the one name that the cluster review page gives.'
        )
    artefacts = sorted(cluster for cluster, (_, artefact) in rows.items() if artefact)
    return ClusterReview(
        atlas=max(atlases, default=None),
        names={cluster: name for cluster, (name, _) in sorted(rows.items()) if name},
        artefacts=artefacts,
        merges=dict(_followed(merges, artefacts, table.name, problems)),
    )


def _followed(
    merges: dict[int, int], artefacts: list[int], table: str, problems: list[str]
) -> Iterator[tuple[int, int]]:
    """Each merged cluster, with the one that its chain of merges ends in."""
    for cluster in sorted(merges):
        chain = [cluster]
        while merges.get(chain[-1], chain[-1]) not in chain:
            chain.append(merges[chain[-1]])
        if merges.get(end := chain[-1], end) != end:
            problems.append(
                f"{table}: the merges of clusters {', '.join(map(str, chain))} go round in a "
                'circle. Empty "merge_into" for the one that is to stay.'
            )
            return
        if (cluster in artefacts) != (end in artefacts):
            problems.append(
                f"{table}: cluster {cluster} is merged into {end}, but only one of them is an "
                "artefact. Flag both, or keep them apart."
            )
        elif end != cluster:
            yield cluster, end


def _tidy(line: Line, column: str) -> str:
    return re.sub(r"[\s\x00-\x1f]+", " ", line.cells.get(column, "")).strip()


def _lines(table: Table, needed: tuple[str, ...], problems: list[str]) -> Iterator[Line]:
    lacking = [column for column in needed if column not in table.columns]
    problems += table.problems + [
        f'{table.name} has no "{column}" column. Start from the file that the review page saves.'
        for column in lacking
    ]
    yield from () if lacking else table.lines
