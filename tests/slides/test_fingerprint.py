import numpy as np
import pytest

from histoprog.slides.finding import fingerprint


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
