"""Check the cell tables' reader and the cell detector against inForm, and time both.

    python benchmarks/cells.py FOLDER [--picture cells.png]

FOLDER holds a field of phenoptr's test data: inform_cell_seg_data.txt, its twin
inform_decimal_comma_cell_seg_data.txt, and inform_component_data.tif. inForm's cells are another
program's and not a truth, and the detector's settings were chosen on this field.
"""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import typer
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from histoprog.spatial.cell_tables import read_cells
from histoprog.spatial.detection import measure_cells
from histoprog.spatial.sections import canvas_of, open_section

MATCH_UM = 4
CORE_PX = 700
COPIES = 1000
ZOOM = 4


def matches(found, reference, within):
    """As many pairs as can be, each point in one at most; of those, the closest."""
    distances = cdist(found, reference)
    ours, theirs = linear_sum_assignment(np.where(distances <= within, distances, 1e6))
    near = distances[ours, theirs] <= within
    return ours[near], theirs[near]


def f1(found, reference, within):
    return 2 * len(matches(found, reference, within)[0]) / (len(found) + len(reference))


def tables_agree(folder, frame):
    names = ("inform_cell_seg_data.txt", "inform_decimal_comma_cell_seg_data.txt")
    return all(
        np.array_equal(cells.points, frame[["Cell X Position", "Cell Y Position"]])
        and list(cells.phenotypes) == list(frame["Phenotype"])
        for cells in (read_cells(folder / name, name, None, None) for name in names)
    )


def phenoptr_misses(image, frame):
    """The farthest that a cell lies from inForm's pixel, once phenoptr has made microns of it."""
    columns = ["Cell X Position", "Cell Y Position"]
    pixels = frame[columns].to_numpy(float)
    table = frame.rename(columns=lambda name: name.replace("pixel", "micron"))
    with open_section(image, None) as section, tempfile.TemporaryDirectory() as folder:
        canvas, path = canvas_of(image, section), Path(folder, "phenoptr.csv")
        for microns in (pixels / 2, pixels * section.mpp + canvas.origin_um):
            table[columns] = microns
            table.to_csv(path, index=False)
            cells = read_cells(path, path.name, section.mpp, image.name, canvas)
            yield float(np.abs(cells.points - pixels).max().round(3))


def time_table(table):
    header, body = table.read_text().split("\n", 1)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "long.txt")
        path.write_text(f"{header}\n{body * COPIES}")
        start = time.process_time()
        count = len(read_cells(path, path.name, None, None).points)
        seconds = time.process_time() - start
        print(
            f"A table of {count:,} cells, {path.stat().st_size / 1e6:.0f} MB: {seconds:.2f} CPU-s"
        )


def time_core(section):
    """The field at 1 µm/px, repeated to the size of a core and held in memory."""
    size = (round(section.width * section.mpp), round(section.height * section.mpp))
    half = section.read((0, 0, section.width, section.height), size)
    core = np.tile(half, (6, 6, 1))[:CORE_PX, :CORE_PX].copy()
    whole = replace(section, mpp=1, width=CORE_PX, height=CORE_PX, pixels=lambda box, size: core)
    start = time.process_time()
    count = len(measure_cells(whole).points)
    print(f"A 0.7 mm square of {count:,} cells: {time.process_time() - start:.2f} CPU-s")


def draw(path, plane, found, reference):
    grey = (plane / np.quantile(plane, 0.999) * 255).clip(0, 255).astype(np.uint8)
    picture = cv2.cvtColor(cv2.resize(grey, None, fx=ZOOM, fy=ZOOM), cv2.COLOR_GRAY2BGR)
    for x, y in (found * ZOOM).astype(int):
        cv2.circle(picture, (x, y), 8, (0, 255, 0), 2)
    for x, y in (reference * ZOOM).astype(int):
        cv2.circle(picture, (x, y), 3, (0, 0, 255), cv2.FILLED)
    cv2.imwrite(str(path), picture)


def main(folder: Path, picture: Path | None = None):
    cv2.setNumThreads(1)
    table = folder / "inform_cell_seg_data.txt"
    frame = pd.read_csv(table, sep="\t")
    same = tables_agree(folder, frame)
    print(f"Both tables give the {len(frame)} cells that pandas reads in the first: {same}")
    misses = list(phenoptr_misses(folder / "inform_component_data.tif", frame))
    print(f"After phenoptr's default and 'auto', the farthest cell is off by {misses} px")

    reference = frame[["Cell X Position", "Cell Y Position"]].to_numpy() + 0.5
    with open_section(folder / "inform_component_data.tif") as section:
        measured = measure_cells(section)
        size = (section.width, section.height)
        pixels = section.read((0, 0, *size), size)
        time_core(section)
    found = measured.points
    print(f"{len(found)} cells found")
    for microns in (3, MATCH_UM, 5):
        ours, turned = (f1(at, reference, microns / section.mpp) for at in (found, size - found))
        print(f"F1 within {microns} µm: {ours:.2f}; by chance, turned half round: {turned:.2f}")
    ours, theirs = matches(found, reference, MATCH_UM / section.mpp)
    for channel, means in zip(measured.channels, measured.means[ours].T, strict=True):
        stated = frame.filter(like=f"Entire Cell {channel} Mean").to_numpy()[theirs, 0]
        r, ratio = np.corrcoef(means, stated)[0, 1], np.median(means / stated)
        print(f"{channel}: r = {r:.2f} over {len(ours)} pairs, median ratio {ratio:.2f}")
    if picture:
        draw(picture, pixels[..., measured.channels.index("DAPI")], found, reference)
    time_table(table)
    raise typer.Exit(int(not same or any(misses)))


if __name__ == "__main__":
    typer.run(main)
