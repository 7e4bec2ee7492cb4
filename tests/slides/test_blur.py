from dataclasses import dataclass

import cv2
import numpy as np

from histoprog.simulate.tissue import render
from histoprog.slides.artefacts import survey_focus
from histoprog.slides.reader import Frame


@dataclass
class VastSlide:
    """Solid tissue, 20 mm square, whose top left 1.92 mm are out of focus."""

    mpp = 0.25
    width = height = 80_000
    reads: int = 0

    def __post_init__(self):
        self.sharp = render("solid tumour", (96, 96), 2)
        self.blurred = cv2.GaussianBlur(self.sharp, (0, 0), 3)

    def read(self, box, size):
        self.reads += 1
        return self.blurred if max(box[:2]) < 7680 else self.sharp


def test_vast_slide_is_only_sampled_and_yet_its_blur_is_outlined_in_full():
    slide, tissue = VastSlide(), np.ones((2500, 2500), bool)
    blurred, _ = survey_focus(Frame(slide, tissue.shape), tissue, min_sharpness=0.28)
    assert blurred[:240, :240].all()
    assert blurred.sum() == 240**2
    patches_in_all = (20_000 / 192) ** 2
    assert slide.reads < 0.15 * patches_in_all
