import numpy as np
import pytest

from histoprog.slides.finding import fingerprint, list_folder
from slide_files import write_dicom_series

PIXELS = np.full((256, 256, 3), 200, np.uint8)


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def found(folder):
    return [path.relative_to(folder).as_posix() for path in list_folder(folder).slides]


def test_slides_are_listed_and_their_parts_labels_and_hidden_files_are_not(tmp_path):
    slides = ["a.SVS", "b.ome.tiff", "deep/er/c.png", "v.vms", "x.mrxs"]
    touch(tmp_path, *slides, "._a.SVS", ".cache/d.svs", "notes.txt", "a.xml", "a_label.jpg")
    touch(tmp_path, "x/Data0000.dat", "x/preview.jpg", "v(0,0).jpg", "v_map.jpg")
    (tmp_path / "v.vms").write_text("ImageFile=v(0,0).jpg\nMapFile=v_map.jpg\n")
    assert found(tmp_path) == slides


def test_each_dicom_series_is_listed_once_by_its_finest_level(tmp_path):
    write_dicom_series(tmp_path, PIXELS, 1, "a{}.dcm")
    write_dicom_series(tmp_path, PIXELS, 1, "1.2.3.{}")
    assert found(tmp_path) == ["1.2.3.0", "a0.dcm"]


def test_links_are_followed_but_list_nothing_twice(tmp_path):
    touch(tmp_path, "study/a.svs", "elsewhere/b.svs")
    for name, target in {"more": "../elsewhere", "loop": ".", "copy.svs": "a.svs"}.items():
        (tmp_path / "study" / name).symlink_to(target)
    assert found(tmp_path / "study") == ["a.svs", "more/b.svs"]


def test_a_dicom_series_has_one_fingerprint_whichever_file_is_named(tmp_path):
    one, other = (write_dicom_series(tmp_path, PIXELS, 1, name) for name in ("a{}", "b{}"))
    prints = {fingerprint(path) for path in one}
    assert len(prints) == 1
    assert fingerprint(other[0]) not in prints
    assert fingerprint(one[0].rename(tmp_path / "z.dcm")) in prints


def noise(size, seed=0):
    return np.random.default_rng(seed).bytes(size)


def saved(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("size", [0, 1000, 9_000_000])
def test_a_renamed_slide_keeps_its_fingerprint_and_a_longer_one_does_not(tmp_path, size):
    one = fingerprint(saved(tmp_path / "a.svs", noise(size)))
    assert fingerprint(saved(tmp_path / "b.tif", noise(size))) == one
    assert fingerprint(saved(tmp_path / "a.svs", noise(size) + b"\0")) != one


@pytest.mark.parametrize(("size", "at"), [(4_000_000, 2_345_678), (9_000_000, -1)])
def test_one_changed_byte_shows_in_a_small_file_and_at_the_end_of_a_large_one(tmp_path, size, at):
    content = bytearray(noise(size))
    before = fingerprint(saved(tmp_path / "a.svs", content))
    content[at] ^= 1
    assert fingerprint(saved(tmp_path / "a.svs", content)) != before


def test_an_mrxs_is_known_by_its_data_files(tmp_path):
    def mrxs(name, seed):
        saved(tmp_path / name / "Slidedat.ini", f"SLIDE_NAME = {name}".encode())
        saved(tmp_path / name / "Data0000.dat", noise(100, seed))
        return fingerprint(saved(tmp_path / f"{name}.mrxs", b"the same preview"))

    assert mrxs("a", seed=1) == mrxs("b", seed=1) != mrxs("c", seed=2)


def test_a_vms_is_known_by_its_images(tmp_path):
    def vms(name, seed):
        saved(tmp_path / f"{name}.jpg", noise(100, seed))
        return fingerprint(saved(tmp_path / f"{name}.vms", f"ImageFile={name}.jpg\r\n".encode()))

    assert vms("a", seed=1) == vms("b", seed=1) != vms("c", seed=2)
