"""Where each patient's cores lie on a simulated tissue microarray, and what each is made of."""

from collections.abc import Iterator

import numpy as np

from histoprog.artefacts.arrays import Pixels
from histoprog.artefacts.files import Document, Record
from histoprog.artefacts.tma import Core
from histoprog.seeding import generator
from histoprog.simulate.canvas import smooth_noise
from histoprog.simulate.region_layouts import LAYOUT_MPP, Region
from histoprog.simulate.region_outcomes import GradedPatient

CORE_UM, SQUARE_UM, PITCH_UM = 600, 640, 760
COLUMNS, CONTROL = 8, "control"
_BLANKS = {(1, 2), (2, 4), (3, 1)}
_LOST_SHARE = 0.03
_HOLE_SHARE, _HOLE_UM = 0.12, 20


class PlantedCore(Record):
    core: Core
    """In µm."""
    patient: str
    region: Region


class ArrayTruth(Document):
    seed: int
    patients: dict[str, GradedPatient]
    arrays: dict[str, list[PlantedCore]]

    def tissue(self, array: str, planted: PlantedCore) -> Pixels:
        """The core's layout. Its holes are all that adjacent sections have in common."""
        rng, side = generator(self.seed, "core", array, planted.core.name), SQUARE_UM // LAYOUT_MPP
        offsets = np.arange(LAYOUT_MPP / 2, SQUARE_UM, LAYOUT_MPP) - SQUARE_UM / 2
        holes = smooth_noise(rng, side, _HOLE_UM / LAYOUT_MPP)
        inside = np.hypot(offsets, offsets[:, None]) < CORE_UM / 2
        inside &= holes > np.quantile(holes, _HOLE_SHARE)
        return (inside * planted.region).astype(np.uint8)


def lay_out(cores: list[tuple[str, Region]], rng: np.random.Generator) -> Iterator[PlantedCore]:
    """After a control, in random order, on a turned grid with a sector gap and a few blanks."""
    shuffled = [(CONTROL, Region.DECOY), *(cores[n] for n in rng.permutation(len(cores)))]
    grid = ((1 + n // COLUMNS, 1 + n % COLUMNS) for n in range(len(shuffled) + len(_BLANKS)))
    places = [place for place in grid if place not in _BLANKS][: len(shuffled)]
    straight = np.array([c + 0.5 * (c > COLUMNS // 2) + 1j * r for r, c in places]) * PITCH_UM
    centres = straight * np.exp(1j * rng.uniform(-0.07, 0.07))
    centres += rng.uniform(-25, 25, (len(places), 2)) @ [1, 1j]
    centres += PITCH_UM * (1 + 1j) - centres.real.min() - 1j * centres.imag.min()
    for (row, column), at, (patient, region) in zip(places, centres, shuffled, strict=True):
        present = patient == CONTROL or rng.random() > _LOST_SHARE
        where = {"x": round(at.real), "y": round(at.imag), "radius": CORE_UM / 2}
        core = Core.model_validate(where | {"row": row, "column": column, "present": present})
        yield PlantedCore(core=core, patient=patient, region=region)


def extent_um(cores: list[PlantedCore]) -> tuple[int, int]:
    """The scan's width and height."""
    width, height = np.max([(each.core.x, each.core.y) for each in cores], axis=0) + PITCH_UM
    return round(width), round(height)
