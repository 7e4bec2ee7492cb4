"""The jobs of a batch's fluorescence and IHC sections."""

from pathlib import PurePosixPath

from histoprog.artefacts.cohort import Specimen, trains
from histoprog.artefacts.jobs import Source
from histoprog.artefacts.plan import Jobs
from histoprog.artefacts.section_jobs import (
    CountCellsJob,
    RegisterJob,
    SectionFiles,
    SectionSettings,
    Staged,
)
from histoprog.planning.batches import staging
from histoprog.planning.stages import Stages
from histoprog.planning.study import Study


def section_jobs(
    study: Study, stages: Stages, specimens: list[Specimen], sources: list[Source]
) -> tuple[Jobs, list[str]]:
    """Also return the files. They are staged apart, so that adding them reruns no other stage."""
    stained = [specimen for specimen in specimens if study.rows[specimen.key].has_section]
    keys_by_row: dict[str, list[str]] = {}
    for specimen in stained:
        keys_by_row.setdefault(study.rows[specimen.key].where, []).append(specimen.key)
    slides = {source.key: source.number for source in sources}
    paths, sections = list[str](), []
    for keys in keys_by_row.values():
        row = study.rows[keys[0]]
        numbers = staging(
            paths, {"image": row.if_image, "cells": row.cells, "landmarks": row.landmarks}
        )
        files = {
            role: Staged(number=number, name=PurePosixPath(paths[number - 1]).name)
            for role, number in numbers.items()
        }
        own = {"keys": keys, "slide": slides[keys[0]], "mpp": row.if_mpp}
        images = {it.if_image or it.where for it in study.rows.values() if it.cells == row.cells}
        shared = bool(row.cells) and len(images) > 1
        sections.append(SectionFiles.model_validate(files | own | {"shared": shared}))
    jobs = stages.text(
        register=RegisterJob(
            sections=sections,
            settings=study.parameters.only(SectionSettings),
        ),
        count_cells=CountCellsJob(folds={s.key: s.fold for s in stained if not trains(s, s.fold)}),
    )
    return jobs if stained else {}, paths
