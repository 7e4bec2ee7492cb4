"""The cells of hot regions against those of cold ones, with the patient as the unit."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import cv2
import numpy as np
from scipy import stats
from scipy.ndimage import map_coordinates
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from histoprog.formats.arrays import Flags, Floats, Integers, Pixels
from histoprog.formats.cells import (
    EVERY,
    CellComparison,
    Measure,
    Paired,
    PairedTest,
    PlacedCells,
    RipleyPoint,
    Side,
    TiledCells,
)
from histoprog.formats.cohort import Specimen
from histoprog.formats.masks import Mask, PixelClass
from histoprog.formats.regions import RELEVANT
from histoprog.formats.settings import ModelSettings
from histoprog.seeding import coin_tosses, generator
from histoprog.slides.tissue import Density, find_stain

# Ripley's K from any of a window's cells to all of them.
#
# The edge correction is isotropic, and so belongs to each cell. Translation weights are right only
# on average over the window: a region at its rim would seem empty, and one in the middle crowded.

_STEP_UM = 12.5
RADII_UM = _STEP_UM * np.arange(1, 17)
_BUCKET_UM = 100
_SUBPIXELS = 9
_LEAST_SHARE = 0.05


def cell_k(points_um: Floats, window: Floats, pixel_um: float) -> Floats:
    """A row over RADII_UM for each point. The mean of some points' rows is their K, in µm².

    `window` is the share of each pixel in which points could lie.
    """
    area_per_other = window.sum() * pixel_um**2 / max(1, len(points_um) - 1)
    weighted = _ring_counts(points_um) / _ring_shares(points_um, window, pixel_um)
    return np.asarray(area_per_other * weighted.cumsum(axis=1))


def excess(k: Floats) -> Floats:
    """L(r) - r, in µm: about 0 for cells at random, and more among crowded ones."""
    return np.asarray(np.sqrt(k / np.pi) - RADII_UM)


def _ring_counts(points: Floats) -> Integers:
    """How many others lie in each ring around each point."""
    rings, tree = len(RADII_UM), KDTree(points)
    counts = np.zeros((len(points), rings + 1), int)
    buckets = (points // _BUCKET_UM) @ [1, 1j]
    order = np.argsort(buckets)
    for members in filter(len, np.split(order, np.flatnonzero(np.diff(buckets[order])) + 1)):
        middle = (points[members[0]] // _BUCKET_UM + 0.5) * _BUCKET_UM
        near = tree.query_ball_point(middle, RADII_UM[-1] + _BUCKET_UM / np.sqrt(2))
        ring = np.ceil(cdist(points[members], points[near]) / _STEP_UM).clip(1, rings + 1) - 1
        slots = ring.astype(int) + (rings + 1) * np.arange(len(members))[:, None]
        counted = np.bincount(slots.ravel(), minlength=len(members) * (rings + 1))
        counts[members] = counted.reshape(len(members), -1)
    counts[:, 0] -= 1
    return counts[:, :rings]


def _ring_shares(points: Floats, window: Floats, pixel_um: float) -> Floats:
    """How much of each ring around each point lies in the window."""
    half = int(RADII_UM[-1] / pixel_um) + 1
    side = 2 * half + 1
    along = (np.arange(side * _SUBPIXELS) - side * _SUBPIXELS // 2) * pixel_um / _SUBPIXELS
    rings = np.hypot(along, along[:, None]) // _STEP_UM
    plane = np.pad(window, 1).astype(np.float32)
    places = points.T[::-1] / pixel_um + 0.5
    shares = []
    for ring in range(len(RADII_UM)):
        kernel = (rings == ring).reshape(side, _SUBPIXELS, side, _SUBPIXELS).sum(axis=(1, 3))
        covered = cv2.filter2D(plane, -1, kernel / kernel.sum(), borderType=cv2.BORDER_CONSTANT)
        shares.append(map_coordinates(covered, places, order=1))
    return np.column_stack(shares).clip(_LEAST_SHARE)


# Share a section's cells out among the tiles of its H&E.

_GAP_UM = 200
"""Where a wider space holds no cell, the section has lost its tissue or was not imaged."""
_CELL_UM, _MISFIT_UM = 8, 24
_LEAST_SHARE_SEEN = 0.5


def tile_cells(
    cells: PlacedCells,
    mask: Mask,
    overview: Pixels,
    corners: Integers,
    side: int,
    relevance: Floats,
) -> TiledCells:
    """The tiles lie on one grid, with level-0 `corners`. One of NaN relevance is left out."""
    covered, seen = _seen_in_both(cells.points_um, mask)
    window = covered * _filled(overview, mask)
    points = cells.points_um[seen]
    tiles = _tile_of_each_pixel(mask, corners, side)
    pixels = np.bincount(tiles.ravel(), window.ravel(), len(corners) + 1)[:-1]
    enough = _LEAST_SHARE_SEEN * (side * mask.header.slide_mpp / mask.mpp) ** 2
    kept = np.flatnonzero((pixels >= enough) & ~np.isnan(relevance))
    columns, rows = (points // mask.mpp).astype(int).T
    own = tiles[rows, columns]
    members = np.flatnonzero(np.isin(own, kept))
    members = members[np.argsort(own[members], kind="stable")]
    return TiledCells(
        names=cells.names,
        relevance=relevance[kept],
        area_mm2=pixels[kept] * mask.mpp**2 / 1e6,
        counts=np.bincount(own, minlength=len(corners))[kept],
        phenotypes=cells.phenotypes[seen][members],
        ripley_k=cell_k(points, window, mask.mpp)[members].astype(np.float32),
    )


def _seen_in_both(points_um: Floats, mask: Mask) -> tuple[Flags, Integers]:
    """Where the section has tissue, and its cells on the H&E's clean tissue.

    Sections never fit exactly, so a cell on the glass just beside that tissue is taken to be of it.
    """
    places = (points_um // mask.mpp).astype(int)
    inside = np.flatnonzero(((places >= 0) & (places < mask.labels.shape[::-1])).all(axis=1))
    columns, rows = places[inside].T
    grow, shrink = (round(um / mask.mpp) for um in (_GAP_UM / 2, _GAP_UM / 2 - _CELL_UM))
    marked = np.zeros(mask.labels.shape, np.uint8)
    marked[rows, columns] = 1
    closed = cv2.erode(cv2.dilate(np.pad(marked, grow + 1), _disc(grow)), _disc(shrink))
    tissue = mask.labels == PixelClass.TISSUE
    near = cv2.dilate(tissue.astype(np.uint8), _disc(round(_MISFIT_UM / mask.mpp))) > 0
    counted = tissue | (near & (mask.labels == PixelClass.GLASS))
    return closed[grow + 1 : -grow - 1, grow + 1 : -grow - 1] > 0, inside[counted[rows, columns]]


def _filled(overview: Pixels, mask: Mask) -> Floats:
    """The share of each pixel that is clean tissue, which at an edge is about a half.

    The mask bridges lumens. Counted as tissue, they would pass for sparse cells, or for clusters.
    """
    stain = find_stain(Density.of(overview, mask.mpp)).astype(np.uint8)
    return np.asarray((stain + cv2.erode(stain, _disc(1))) / 2 * (mask.labels == PixelClass.TISSUE))


def _disc(radius: int) -> cv2.typing.MatLike:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)


def _tile_of_each_pixel(mask: Mask, corners: Integers, side: int) -> Integers:
    """A pixel on no tile has the number after the last."""
    tiles = np.full(mask.labels.shape, len(corners))
    bounds = np.rint(np.hstack([corners, corners + side]) * mask.header.slide_mpp / mask.mpp)
    for number, (left, top, right, bottom) in enumerate(bounds.astype(int)):
        tiles[top:bottom, left:right] = number
    return tiles


# The cells of one patient's hot and cold regions.

_FEWEST_CELLS = 5


@dataclass(frozen=True)
class Region:
    """Some tiles of each of a patient's specimens."""

    specimens: list[TiledCells]
    tiles: list[Integers]
    names: list[str]

    def measures(self) -> Iterator[tuple[Measure, str, float]]:
        phenotypes, _ = self._cells()
        area = sum(each.area_mm2[own].sum() for each, own in self._by_specimen())
        counts, cells = np.bincount(phenotypes, minlength=len(self.names)), len(phenotypes)
        yield "density", EVERY, cells / area
        yield from (("density", n, c / area) for n, c in zip(self.names, counts, strict=True))
        if cells < _FEWEST_CELLS:
            return
        yield from (("share", n, c / cells) for n, c in zip(self.names, counts, strict=True))
        # Both are corrected for the number of cells, or the emptier region would seem poorer.
        shares = counts[counts > 0] / cells
        yield "shannon", EVERY, float(-shares @ np.log(shares)) + (len(shares) - 1) / (2 * cells)
        yield "simpson", EVERY, 1 - float(counts @ (counts - 1)) / (cells * (cells - 1))
        for name, curve in self.ripley().items():
            yield "clustering", name, float(curve.mean())

    def ripley(self) -> dict[str, Floats]:
        """L(r) - r from all the cells, and from each phenotype's."""
        phenotypes, k = self._cells()
        groups = {name: k[phenotypes == number] for number, name in enumerate(self.names)}
        return {
            name: excess(rows.mean(axis=0, dtype=np.float64))
            for name, rows in ({EVERY: k} | groups).items()
            if len(rows) >= _FEWEST_CELLS
        }

    def _by_specimen(self) -> Iterator[tuple[TiledCells, Integers]]:
        return zip(self.specimens, self.tiles, strict=True)

    def _cells(self) -> tuple[Integers, Floats]:
        phenotypes, k = [], []
        for each, own in self._by_specimen():
            chosen = np.zeros(len(each.counts), bool)
            chosen[own] = True
            rows = np.repeat(chosen, each.counts)
            phenotypes.append(np.searchsorted(self.names, each.names)[each.phenotypes[rows]])
            k.append(each.ripley_k[rows])
        return np.concatenate(phenotypes), np.concatenate(k)


def hot_and_cold(
    specimens: list[TiledCells], names: list[str], settings: ModelSettings
) -> dict[Side, Region]:
    """Chosen as the arms choose, or none if either is empty. `names` has all, in order."""
    relevance = np.concatenate([each.relevance for each in specimens])
    ranked = np.argsort(-relevance, kind="stable")
    most = min(settings.select_tiles, len(relevance) // 3)
    sides: dict[Side, Integers] = {"hot": ranked[:most], "cold": ranked[::-1][:most]}
    if settings.select == "threshold":
        passed = relevance > RELEVANT
        sides = {"hot": np.flatnonzero(passed), "cold": np.flatnonzero(~passed)}
    if not all(map(len, sides.values())):
        return {}
    starts = np.cumsum([0, *(len(each.counts) for each in specimens)])
    return {
        side: Region(
            specimens, [own[(a <= own) & (own < b)] - a for a, b in pairwise(starts)], names
        )
        for side, own in sides.items()
    }


# Hot regions against cold ones. The patient is the unit: cells and cores are not independent.

_FEWEST_PATIENTS = 6
"""With fewer, a signed-rank test cannot reach 0.05."""
_SWAPS = 999


def compare_cells(
    specimens: list[Specimen],
    subtypes: dict[str, str],
    cells_of: Callable[[Specimen], TiledCells],
    settings: ModelSettings,
) -> CellComparison:
    """`subtypes` is by slide ID. One patient's cells are in memory at a time."""
    by_patient: dict[tuple[str, str], list[Specimen]] = defaultdict(list)
    # A table does not name a phenotype of which it has no cell, and that is a count of zero.
    spellings: dict[str, dict[str, str]] = defaultdict(dict)
    for specimen in specimens:
        known = spellings[specimen.cohort]
        for name in cells_of(specimen).names:
            known[_folded(name)] = min(name, known.get(_folded(name), name))
        by_patient[specimen.cohort, specimen.patient_id].append(specimen)
    pairs: list[Paired] = []
    curves: dict[tuple[str, str], list[tuple[Floats, Floats]]] = defaultdict(list)
    for (cohort, patient), own in sorted(by_patient.items()):
        cells = [(subtypes.get(it.slide_id), _spelt(cells_of(it), spellings[cohort])) for it in own]
        names = sorted(spellings[cohort].values())
        regions = hot_and_cold([each for _, each in cells], names, settings)
        pairs += _pairs(cohort, None, patient, regions)
        for subtype in sorted({label for label, _ in cells if label}):
            alike = hot_and_cold(
                [each for label, each in cells if label == subtype], names, settings
            )
            pairs += _pairs(cohort, subtype, patient, alike)
        if regions:
            hot, cold = regions["hot"].ripley(), regions["cold"].ripley()
            for name in hot.keys() & cold.keys():
                curves[cohort, name].append((hot[name], cold[name]))
    ripley = [
        point
        for each, own in sorted(curves.items())
        if len(own) >= _FEWEST_PATIENTS
        for point in _envelope(*each, np.array(own), generator(settings.seed, "swaps", *each))
    ]
    return CellComparison(pairs=pairs, tests=list(_tests(pairs)), ripley=ripley)


def _folded(name: str) -> str:
    """Tables of one cohort may write "PanCK" as "panCK" or "Pan CK"."""
    return "".join(name.casefold().split())


def _spelt(cells: TiledCells, spellings: dict[str, str]) -> TiledCells:
    return replace(cells, names=[spellings[_folded(name)] for name in cells.names])


def _pairs(
    cohort: str, subtype: str | None, patient: str, regions: dict[Side, Region]
) -> Iterator[Paired]:
    if regions:
        cold = {(measure, name): value for measure, name, value in regions["cold"].measures()}
        who = {"cohort": cohort, "subtype": subtype, "patient_id": patient}
        for measure, name, hot in regions["hot"].measures():
            if (measure, name) in cold:
                values = {"hot": hot, "cold": cold[measure, name]}
                yield Paired.model_validate(who | values | {"measure": measure, "phenotype": name})


def _tests(pairs: list[Paired]) -> Iterator[PairedTest]:
    """False discoveries are controlled over a cohort's tests, and apart over all its subtypes'."""
    values: dict[tuple[str, str, Measure, str], list[tuple[float, float]]] = defaultdict(list)
    for pair in pairs:
        subject = pair.cohort, pair.subtype or "", pair.measure, pair.phenotype
        values[subject].append((pair.hot, pair.cold))
    families: dict[tuple[str, bool], list[PairedTest]] = defaultdict(list)
    for subject, own in sorted(values.items()):
        if len(own) >= _FEWEST_PATIENTS and np.any(own):
            families[subject[0], bool(subject[1])].append(_test(*subject, np.array(own)))
    for family in families.values():
        adjusted = stats.false_discovery_control([test.p for test in family])
        for test, q in zip(family, adjusted, strict=True):
            yield test.model_copy(update={"fdr_q": float(q)})


def _test(cohort: str, subtype: str, measure: Measure, name: str, values: Floats) -> PairedTest:
    (hot, cold), patients = values.T, len(values)
    differences = hot - cold
    margin = stats.t.ppf(0.975, patients - 1) * differences.std(ddof=1) / np.sqrt(patients)
    p = stats.wilcoxon(differences[differences != 0]).pvalue if differences.any() else 1
    return PairedTest(
        cohort=cohort,
        subtype=subtype or None,
        measure=measure,
        phenotype=name,
        patients=patients,
        mean_hot=hot.mean(),
        mean_cold=cold.mean(),
        difference=differences.mean(),
        ci_low=differences.mean() - margin,
        ci_high=differences.mean() + margin,
        p=p,
        fdr_q=p,
    )


def _envelope(
    cohort: str, name: str, curves: Floats, rng: np.random.Generator
) -> Iterator[RipleyPoint]:
    """`curves` is patients × hot and cold × radii. Each patient's two are swapped at random.

    Random tiles would be no null: the hottest and the coldest are both fuller than the rest.
    """
    signs = coin_tosses(len(curves), _SWAPS, rng)
    shifts = signs @ (curves[:, 0] - curves[:, 1]) / (2 * len(curves))
    middle, reach = curves.mean(axis=(0, 1)), np.quantile(np.abs(shifts), 0.95, axis=0)
    sides: tuple[Side, ...] = "hot", "cold"
    for side, observed in zip(sides, curves.mean(axis=0), strict=True):
        for place, radius in enumerate(RADII_UM):
            yield RipleyPoint(
                cohort=cohort,
                phenotype=name,
                region=side,
                patients=len(curves),
                r_um=radius,
                l_minus_r=observed[place],
                null_low=middle[place] - reach[place],
                null_high=middle[place] + reach[place],
            )
