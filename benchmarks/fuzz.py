"""Give damaged files to the parsers that histoprog has of its own, under caps on memory and time.

    python benchmarks/fuzz.py FOLDER [--seconds 20] [--seed 0] [--only tiff,annotation]

Each file must be read, or refused in words for users. Any other is kept in FOLDER and listed. If
the process dies, FOLDER/case.* killed it.
"""

import logging
import random
import re
import resource
import signal
import struct
import sys
import time
import traceback
from contextlib import suppress
from io import BytesIO
from pathlib import Path

import numpy as np
import tifffile
import typer

from histoprog.formats.masks import QcSettings
from histoprog.slides.annotations import AnnotationError, check_on_slide, read_annotations, restrict
from histoprog.slides.qc import inspect_slide
from histoprog.slides.tma_map import ArrayError, read_map
from histoprog.spatial.cell_tables import read_cells
from histoprog.spatial.cells import CellsError

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from annotation_files import box, collection, feature, region

MAX_BYTES, MAX_SECONDS = 3 * 2**30, 3
SIZES = [0, 1, 2, 3, 7, 16, 255, 8192, 65_535, 100_000, 999_999, 2**31 - 1, 2**32 - 1]
WORDS = [*'\0\n\t",;[]{}<>²٣İ\ufeff', "", "-1", "1e308", "1e999", "nan", "9" * 5000, "null", "[]"]
WORDS += ["{}", "true", "999", "ZZ", "A", "1", "0", "patient_id", "row", "[" * 3000, "1e-320"]


def tiffs():
    pixels = np.random.default_rng(0).integers(90, 220, (48, 64, 3), np.uint8)
    tiled, jpeg = {"tile": (32, 32)}, {"tile": (32, 32), "compression": "jpeg"}
    svs = jpeg | {"description": "Aperio Image Library\n64x48|MPP = 2", "metadata": None}
    strips = {"rowsperstrip": 16, "compression": "lzw"}
    for options in ({}, strips, tiled, jpeg, svs, jpeg | {"ome": True}):
        tifffile.imwrite(file := BytesIO(), pixels, **options)
        yield file.getvalue()


def damage_tiff(sound, rng):
    data, start = bytearray(sound), int.from_bytes(sound[4:8], "little")
    for _ in range(rng.randint(1, 3)):
        tag = start + 2 + 12 * rng.randrange(sound[start])
        # A tag's value, its count or its type; or else any byte.
        if place := rng.choice([8, 8, 8, 8, 4, 2, 0, 0]):
            value = rng.randrange(14) if place == 2 else rng.choice(SIZES)
            struct.pack_into("<H" if place == 2 else "<I", data, tag + place, value)
        else:
            data[rng.randrange(len(data))] = rng.randrange(256)
    return bytes(data)


def damage_text(sound, rng):
    parts = re.findall(r"[\w.]+|\W", sound)
    for _ in range(rng.randint(1, 4)):
        at, other = rng.randrange(len(parts) + 1), rng.randrange(len(parts) + 1)
        new = rng.choice([[rng.choice(WORDS)], [rng.choice(WORDS)], parts[other : other + 9], []])
        parts[at : at + rng.choice([0, 1, 1, 1, 12])] = new
    return "".join(parts).encode(rng.choice(["utf-8"] * 9 + ["utf-16"]))


def read_regions(path):
    with suppress(AnnotationError):
        check_on_slide(area := read_annotations(path), 100, 100)
        restrict(np.ones((9, 9), np.uint8), area, 100, 100)


def read_array(path):
    with suppress(ArrayError):
        read_map(path, "map")


def read_table(path):
    with suppress(CellsError):
        assert np.isfinite(read_cells(path, "cells", 0.5, None).points).all()


OUTER, INNER = box(0, 0, 90, 90), box(20, 20, 40, 40)
ANNOTATIONS = [
    collection(feature("Tumor", OUTER, INNER), feature("Ignore*", INNER)),
    f"<Annotations><Annotation><Regions>{region(OUTER)}{region(INNER[::2], kind=2, negative=1)}"
    "</Regions></Annotation></Annotations>",
    '<ASAP_Annotations><Annotations><Annotation PartOfGroup="a"><Coordinates>'
    + "".join(f'<Coordinate Order="{n}" X="{x}" Y="{y}"/>' for n, (x, y) in enumerate(OUTER))
    + "</Coordinates></Annotation></Annotations></ASAP_Annotations>",
]
MAPS = [
    "TMA 1,,,\n,1,2,3\nA,P1,P2,liver\nB,P3,,P4\n",
    "101,102\n103,104\n",
    "row,column,patient_id\nA,1,P1\nB,2,P2\n",
    "core;patient_id\nA-1;P1\nB-2;P2\n",
]
CELLS = [
    "Image,Object type,Classification,Centroid X µm,Centroid Y µm\n"
    "a.tif,Cell,CD8,1.5,2.5\na.tif,Cell,CK: PD1,3,4\na.tif,Annotation,,5,6\n",
    "Sample Name\tPhenotype\tCell ID\tCell X Position\tCell Y Position\n"
    "s_[10,20].im3\tCD8+\t1\t15\t25\ns_[10,20].im3\tother\t2\t3,5\t4\n",
    "x,y,phenotype\n1,2,T\n3,4,B\n",
]
PARSERS = {
    "tiff": (list(tiffs()), damage_tiff, lambda path: inspect_slide(path, 2, QcSettings()), "tif"),
    "annotation": (ANNOTATIONS, damage_text, read_regions, "xml"),
    "map": (MAPS, damage_text, read_array, "csv"),
    "cells": (CELLS, damage_text, read_table, "csv"),
}


class TooSlow(BaseException):
    pass


def give_up(*_):
    raise TooSlow


def main(folder: Path, seconds: float = 20, seed: int = 0, only: str = ",".join(PARSERS)):
    folder.mkdir(parents=True, exist_ok=True)
    logging.disable()
    resource.setrlimit(resource.RLIMIT_AS, (MAX_BYTES, MAX_BYTES))
    signal.signal(signal.SIGPROF, give_up)
    rng, finds = random.Random(seed), set()
    for name in only.split(","):
        (sound, damage, read, suffix), count = PARSERS[name], 0
        path, end = folder / f"case.{suffix}", time.process_time() + seconds
        while time.process_time() < end:
            count += 1
            path.write_bytes(damage(rng.choice(sound), rng))
            signal.setitimer(signal.ITIMER_PROF, MAX_SECONDS)
            try:
                read(path)
            except (Exception, TooSlow) as error:  # noqa: BLE001 (each is a find)
                frames = traceback.extract_tb(error.__traceback__)
                own = [frame for frame in frames if "histoprog" in frame.filename] or frames
                find = f"{type(error).__name__} at {Path(own[-1].filename).name}:{own[-1].lineno}"
                if find not in finds:
                    finds.add(find)
                    kept = path.rename(folder / f"{name}-{seed}-{count}.{suffix}")
                    print(f"{kept.name}: {find}: {str(error)[:120]}", flush=True)
            signal.setitimer(signal.ITIMER_PROF, 0)
        print(f"{name}: {count:,} files", flush=True)
    raise typer.Exit(bool(finds))


if __name__ == "__main__":
    typer.run(main)
