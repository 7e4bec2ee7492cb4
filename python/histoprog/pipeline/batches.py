"""The slides that one task opens, in batches that stay put when the cohort grows."""

from collections.abc import Iterator, Mapping
from typing import Literal, get_args

from histoprog.cohort.rows import SheetRow
from histoprog.cohort.sheet import CoreRow
from histoprog.formats.cohort import Specimen, key_of
from histoprog.pipeline.stage import Source

Holds = Literal["slide", "features", "both"]
_SMALL_PER_SLIDE = 16
"""A feature file, or an array's core, is little work that a batch holds this many times more."""


class Batch:
    """Its jobs know each of the user's files by the number of the folder that it is staged in."""

    def __init__(
        self,
        name: str,
        holds: Holds,
        specimens: list[Specimen],
        rows: Mapping[str, SheetRow],
        *,
        copied: bool,
    ) -> None:
        self.id, self.holds, self.specimens = holds + name, holds, specimens
        self.rows = own = {specimen.key: rows[specimen.key] for specimen in specimens}
        self.paths: list[str] = []
        numbers = _number(self.paths, {key: row.slide or row.path for key, row in own.items()})
        self.sources = [
            Source(
                key=key,
                path=row.slide or row.path,
                number=numbers[key],
                mpp=row.mpp,
                core=row.disc if isinstance(row, CoreRow) else None,
            )
            for key, row in own.items()
        ]
        self.features = _number(
            self.paths, {key: row.features for key, row in own.items() if holds == "both"}
        )
        imported = {"features": numbers, "both": self.features}.get(holds, {})
        self.in_place = [] if copied else sorted(set(imported.values()))
        """The numbers of the feature files that follow the batch's features into every task."""
        self.annotations = _number(
            self.paths, {key: row.annotation for key, row in own.items() if self.has_slides}
        )
        self.segmentations = _number(
            self.paths, {key: row.segmentation for key, row in own.items()}
        )
        self.qc_masks = _number(self.paths, {key: row.qc_mask for key, row in own.items()})
        # Sections are staged apart, so that adding them reruns no other stage.
        self.section_paths: list[str] = []
        self.sections = {
            key: _number(
                self.section_paths,
                {"image": row.if_image, "cells": row.cells, "landmarks": row.landmarks},
            )
            for key, row in own.items()
            if row.has_section
        }

    @property
    def has_slides(self) -> bool:
        return self.holds != "features"


def batches_of(
    specimens: list[Specimen], rows: Mapping[str, SheetRow], batch_slides: int, *, copied: bool
) -> Iterator[Batch]:
    by_key = {specimen.key: specimen for specimen in specimens}
    for holds in get_args(Holds):
        by_array: dict[str, list[str]] = {}
        for key, row in rows.items():
            if holds == ("features" if not row.slide else "both" if row.features else "slide"):
                array = f"-{key_of(row.array)}-" if isinstance(row, CoreRow) else ""
                by_array.setdefault(array, []).append(key)
        for array, keys in sorted(by_array.items()):
            most = batch_slides * (_SMALL_PER_SLIDE if array or holds == "features" else 1)
            for bits, members in split(keys, most):
                yield Batch(
                    array + bits, holds, [by_key[key] for key in members], rows, copied=copied
                )


def split(keys: list[str], most: int, prefix: str = "") -> Iterator[tuple[str, list[str]]]:
    """Halve on successive bits of the keys, so that a new slide changes only its own batch."""
    if len(keys) > most:
        for bit in "01":
            half = [key for key in keys if f"{int(key, 16):064b}"[len(prefix)] == bit]
            yield from split(half, most, prefix + bit)
    elif keys:
        yield prefix, sorted(keys)


def _number(paths: list[str], files: Mapping[str, str | None]) -> dict[str, int]:
    """Add each file to `paths`, once, and return the numbers that they are staged under."""
    paths += dict.fromkeys(path for path in files.values() if path and path not in paths)
    return {name: paths.index(path) + 1 for name, path in files.items() if path}
