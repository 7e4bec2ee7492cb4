"""One real run: 64 cores but 2 to use, no home, no network, and tasks that run out of memory."""

import fcntl
import hashlib
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from cohorts import write_sheet
from histoprog.encoders.weights import WrongWeightsError, copy_weights, fetch_weights
from histoprog.formats.files import Document, create_hdf5, open_hdf5
from histoprog.simulate.canvas import write_pyramid
from histoprog.simulate.tissue import render
from pipelines import contents, histoprog, trace, write_files
from stages import read_csv

CONFIG = """
env.HOME = '/dev/null/home'
env.OMP_NUM_THREADS = '64'
env.OPENBLAS_NUM_THREADS = '64'
env.PYTHONPATH = '%s'
process.beforeScript = { "export ATTEMPT=${task.attempt}" }
process { withLabel: threaded { cpus = 2 } }
process { withName: SAMPLE_EMBEDDINGS { cpus = 4096; memory = 64.TB } }
"""


def write_study_with_encoder(results, weights):
    """As the first release left one: a manifest of MD5s, or of sizes above 20 MB, and no mark."""
    shutil.copytree(weights, results / "encoder")
    write_files(results, {"model/model.json": "frozen", "slides.csv": "earlier slides"})
    lines = []
    for name, content in contents(results).items():
        stamp = len(content) if len(content) > 20e6 else hashlib.md5(content).hexdigest()
        lines.append(f"{stamp} {name}")
    records = {"published.txt": "\n".join(lines), "trace.txt": "earlier trace"}
    write_files(results / "pipeline_info", records)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("harsh")
    fetch_weights("resnet18", folder / "w[1]")
    write_pyramid(folder / "good.svs", render("glands", (900, 900)), 1)
    write_pyramid(folder / "blank.svs", np.full((900, 900, 3), 244, np.uint8), 1)
    (folder / "cut.svs").write_bytes((folder / "good.svs").read_bytes()[:9000])
    write_sheet(folder / "sheet.csv", {"slide": ["blank.svs", "cut.svs", "good.svs"]})
    (folder / "site").mkdir()
    shutil.copy(Path(__file__).with_name("harsh_node.py"), folder / "site/sitecustomize.py")
    path = os.pathsep.join(filter(None, [str(folder / "site"), os.environ.get("PYTHONPATH")]))
    (folder / "harsh.config").write_text(CONFIG % path)
    write_study_with_encoder(folder / "results", folder / "w[1]")
    # By way of a link, and of a name that a shell would expand.
    (folder / "e[1]").symlink_to("results/encoder")
    log = histoprog(
        folder, "run --input sheet.csv --encoder resnet18 --weights e[1] -c harsh.config"
    )
    assert "1 of 3 slides can be used" in log
    return folder


def test_local_weights_suffice_and_only_bad_slides_are_called_bad(folder):
    slides = read_csv(folder / "results/slides.csv")
    assert slides.status.tolist() == ["excluded", "unreadable", "ok"]
    assert slides.tiles.sum() == 4


def test_arrays_are_hard_links_and_tables_are_copies_that_can_be_edited(folder):
    (features,) = folder.glob("work/*/*/results/features/*.h5")
    assert features.samefile(folder / "results/features/good.h5")
    assert (folder / "results/slides.csv").stat().st_nlink == 1


def test_weights_from_the_outdir_stay_and_their_study_is_set_aside_whole(folder):
    weights, earlier = contents(folder / "w[1]"), folder / "results/earlier/1"
    assert contents(folder / "results/encoder") == weights
    study = {"model/model.json": b"frozen", "slides.csv": b"earlier slides"}
    assert contents(earlier) == study | {f"encoder/{name}": weights[name] for name in weights}
    assert (earlier / "pipeline_info/trace.txt").read_text() == "earlier trace"
    assert not (folder / "results/model/model.json").exists()


@pytest.mark.parametrize(("process", "status"), [("QC", "137"), ("TILE", "104")])
def test_a_task_that_runs_out_of_memory_is_retried_with_twice_as_much(folder, process, status):
    first, second = trace(folder / "results").query(f"process == '{process}'").itertuples()
    assert (first.exit, second.exit) == (status, "0")
    assert float(second.memory.removesuffix(" GB")) == 2 * float(first.memory.removesuffix(" GB"))


def test_a_request_beyond_the_machine_is_cut_down_to_it(folder):
    (task,) = trace(folder / "results").query("process == 'SAMPLE_EMBEDDINGS'").itertuples()
    assert task.status == "COMPLETED"
    assert int(task.cpus) <= os.cpu_count()


def test_a_task_killed_while_writing_leaves_nothing_under_the_final_name(folder):
    killed = trace(folder / "results").query("exit == '137'").hash.item()
    (left,) = folder.glob(f"work/{killed}*/masks/*.h5")
    assert left.name.startswith(".partial.")


def test_no_thread_pool_exceeds_the_tasks_cpus(folder):
    tasks = [json.loads(path.read_text()) for path in folder.glob("work/*/*/pools.json")]
    assert any("torch" in pools for pools in tasks)
    assert max(size for pools in tasks for size in pools.values()) == 2


def test_the_wrong_or_damaged_weights_are_refused(folder, tmp_path):
    with pytest.raises(WrongWeightsError, match="not those of dinov2-small"):
        copy_weights("dinov2-small", folder / "w[1]", tmp_path / "out")
    shutil.copytree(folder / "w[1]", tmp_path / "cut")
    os.truncate(tmp_path / "cut/model.safetensors", 1_000_000)
    with pytest.raises(WrongWeightsError, match="damaged"):
        copy_weights("resnet18", tmp_path / "cut", tmp_path / "out")


def test_files_are_written_and_read_where_no_lock_can_be_had(tmp_path):
    with (tmp_path / ".partial.a.h5").open("wb") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        with create_hdf5(tmp_path / "a.h5", Document()) as file:
            file["numbers"] = [1, 2]
        with open_hdf5(tmp_path / "a.h5") as file:
            assert file["numbers"][:].tolist() == [1, 2]
