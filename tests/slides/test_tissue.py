import cv2
import numpy as np
import pytest
from PIL import Image

from histoprog.formats.cells import Fit, Transform
from histoprog.formats.masks import PixelClass, QcSettings
from histoprog.formats.pictures import read_picture
from histoprog.pipeline.stage import Source
from histoprog.pipeline.stages import prepare_viewer, qc, tile
from histoprog.simulate.canvas import GLASS
from histoprog.simulate.tissue import render
from histoprog.slides.dearraying import Dearrayed, as_found, draw_array, find_lattices
from histoprog.slides.qc import classify_pixels
from histoprog.slides.reader import open_slide
from histoprog.slides.tissue import near_tissue
from histoprog.spatial.sections import open_section
from histoprog.spatial.stained import draw_fit
from paper_labels import PAPERS, paper_label
from tma_arrays import draw, plant, view_of

MPP = 8


def scan(label):
    """Tissue at the top left, and the label 0.6 mm to its right."""
    side = len(label)
    picture = np.full((side + 40, side + 340, 3), GLASS, np.uint8)
    picture[20:220, 20:220] = render("solid tumour", (200, 200), MPP)
    picture[20 : 20 + side, 300 : 300 + side] = label
    return picture


def is_blank(picture):
    return np.ptp(picture.reshape(-1, 3), axis=0).max() < 8


@pytest.mark.parametrize(
    ("paper", "ink", "writing"),
    [
        *((paper, "black", "print") for paper in PAPERS),
        *(("white", ink, "hand") for ink in ("blue", "red", "purple", "pencil")),
        ("pink", "pencil", "hand"),
        ("yellow", "black", "barcode"),
        ("white", "black", "barcode"),
        ("white", "purple", "matrix"),
    ],
)
def test_no_part_of_a_label_is_tissue_or_near_it(paper, ink, writing):
    picture = scan(paper_label(paper, ink, writing, 640)[0])
    stored = cv2.imdecode(cv2.imencode(".jpg", picture[..., ::-1])[1], cv2.IMREAD_COLOR_RGB)
    labels = classify_pixels(stored, MPP)
    assert not near_tissue(labels, MPP)[:, 300:].any()
    assert (labels[20:220, 20:220] == PixelClass.TISSUE).all()


@pytest.mark.parametrize("blur_px", [0.1, 1.2], ids=["sharp", "blurred"])
def test_row_of_needle_biopsies_is_no_barcode(blur_px):
    picture, needles = np.full((500, 460, 3), GLASS, np.uint8), np.arange(460) % 90 >= 50
    picture[20:480, needles] = render("stroma", (460, 460), MPP)[:, needles]
    labels = classify_pixels(cv2.GaussianBlur(picture, (0, 0), blur_px), MPP)
    assert (labels[20:480, needles] == PixelClass.TISSUE).all()


def test_pale_tissue_that_touches_a_pen_line_is_no_letter():
    picture = np.full((400, 400, 3), GLASS, np.uint8)
    depth = np.random.default_rng(0).normal(1, 0.09, (250, 250, 1))
    depth[::25, ::25] = 0
    picture[80:330, 80:330] = GLASS * (np.array((228, 165, 190)) / GLASS) ** depth
    picture[:, 30:90] = 25
    assert (classify_pixels(picture, MPP)[80:330, 120:330] == PixelClass.TISSUE).mean() > 0.99


@pytest.fixture
def slide(tmp_path):
    (tmp_path / "in/1").mkdir(parents=True)
    picture = scan(paper_label("pink", "black", "print", 400)[0])
    Image.fromarray(picture).save(tmp_path / "in/1/slide.png")
    return tmp_path / "in/1/slide.png"


def test_overview_overlay_and_zoom_show_the_tissue_and_not_the_label(slide, tmp_path):
    sources, slides = [Source(key="k", path="slide.png", number=1, mpp=MPP)], tmp_path / "in"
    qc.run(qc.QcJob(sources=sources, settings=QcSettings()), slides, tmp_path)
    tile.run(tile.TileJob(settings=None), tmp_path / "masks", tmp_path)
    shown = prepare_viewer.PrepareViewerJob(sources=sources, mpp=MPP)
    prepare_viewer.run(shown, slides, tmp_path / "masks", tmp_path)
    assert [path.name for path in (tmp_path / "zoom/k").iterdir()] == ["0_0.jpg"]
    for name, times in {"masks/k": 1, "zoom/k": 1, "zoom/k/0_0": 1, "overlays/k": 1.54}.items():
        picture = read_picture(tmp_path / f"{name}.jpg")
        assert is_blank(picture[: int(430 * times), int(290 * times) :])
        assert picture[40:200, 40:200, 1].mean() < 170


def test_picture_of_a_registration_shows_the_label_of_neither_slide(slide):
    same = Transform(matrix=((1, 0, 0), (0, 1, 0)))
    fit = Fit(accepted=False, method="image", tolerance_um=9, box=(0, 0, 740, 440), transform=same)
    with open_slide(slide, MPP) as he, open_section(slide, MPP) as section:
        figure = draw_fit(he, section, fit, 370)
    for left in (8, 386, 764):
        assert is_blank(figure[30:240, left + 150 : left + 365])
        assert not is_blank(figure[30:240, left : left + 110])


def test_picture_of_an_array_shows_its_palest_cores_and_not_the_label():
    cores = draw(plant(), strength=0.15)
    side, width = cores.shape[:2]
    bare = np.hstack([cores, np.broadcast_to(cores[0, 0], (side, side + 60, 3))])
    view = view_of(bare)
    found = Dearrayed(as_found(find_lattices(view, None)[0], view.scale))
    bare[:, -side:] = paper_label("yellow", "black", "print", side)[0]
    picture = draw_array(view_of(bare), found)
    times = picture.shape[1] / bare.shape[1]
    assert is_blank(picture[: int(side * times) - 2, int((width + 50) * times) :])
    shown = [picture[int((core.y - 6) * times), int(core.x * times), 1] for core in found.cores]
    assert np.median(shown) < cores[0, 0, 1] - 5
