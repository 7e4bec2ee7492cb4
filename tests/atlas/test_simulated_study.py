import h5py
from PIL import Image
from sklearn.metrics import homogeneity_score
from typer.testing import CliRunner

from histoprog.atlas.composition import assign
from histoprog.cli.app import app
from histoprog.encoders.table import ENCODERS
from histoprog.formats.atlas import Atlas
from stages import Run


def test_simulated_slides_become_a_study_that_recovers_the_planted_patterns(tmp_path, monkeypatch):
    # At half the resolution, the network does a quarter of the work.
    row = ENCODERS["resnet18"].model_copy(update={"input_px": 112})
    monkeypatch.setitem(ENCODERS, "resnet18", row)
    cohort, options = tmp_path / "cohort", "--patients 36 --size-mm 2.4 --effect 1.5"
    assert CliRunner().invoke(app, ["simulate", str(cohort), *options.split()]).exit_code == 0
    run = Run(
        tmp_path / "run", cohort / "samplesheet.csv", encoder="resnet18", arms="clusters", folds=3
    )
    summary = run.measure().learn().conclude().summary
    assert "There is a survival signal" in summary
    assert "There is a subtype signal" in summary
    atlas, planted, found = Atlas.read(run.folder / "final/atlas.h5"), [], []
    for key, name in run.study.file_names.items():
        with (
            h5py.File(run.folder / f"features/{key}.h5") as file,
            Image.open(cohort / f"truth/{name}.png") as truth,
        ):
            middles = (file["coords"][:] + 201) * truth.width // 2400
            planted += [truth.getpixel(tuple(xy)) for xy in middles.tolist()]
            found += assign(atlas, file["features"][:]).tolist()
    assert homogeneity_score(planted, found) > 0.6
