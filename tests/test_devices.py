"""Which device a task takes. nvidia-smi is a shell script, and torch is the real one."""

import pytest

from histoprog.devices import choose_device, has_gpu
from histoprog.errors import HistoprogError
from pipelines import programs

V100 = "echo 'GPU 0: Tesla V100-SXM2-32GB (UUID: GPU-5c1f)'"
STALE_DRIVER = "echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18"
NO_DRIVER = "echo 'NVIDIA-SMI has failed to communicate with the NVIDIA driver.'; exit 9"


@pytest.fixture
def driver(tmp_path, monkeypatch):
    import torch

    if torch.cuda.is_available():
        pytest.skip("torch can use this machine's GPU")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return lambda script: monkeypatch.setenv("PATH", programs(tmp_path, **{"nvidia-smi": script}))


@pytest.mark.parametrize(("script", "words"), [(V100, "Tesla V100"), (STALE_DRIVER, "mismatch")])
def test_a_gpu_that_torch_cannot_use_is_an_error_unless_the_cpu_is_asked_for(driver, script, words):
    driver(script)
    assert has_gpu("auto")
    with pytest.raises(HistoprogError, match=rf"(?s){words}.*TORCH=cu126.*--device cpu"):
        choose_device("auto")
    assert (has_gpu("cpu"), choose_device("cpu")) == (False, "cpu")


def test_a_node_with_the_tool_and_no_gpu_takes_the_cpu_unless_a_gpu_is_asked_for(driver):
    driver(NO_DRIVER)
    assert (has_gpu("auto"), choose_device("auto")) == (False, "cpu")
    assert has_gpu("cuda")
    with pytest.raises(HistoprogError, match="this task sees no GPU"):
        choose_device("cuda")


@pytest.mark.parametrize("visible", ["", "-1", "NoDevFiles"])
def test_a_gpu_that_a_scheduler_hides_is_not_there(driver, monkeypatch, visible):
    driver(V100)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert (has_gpu("auto"), choose_device("auto")) == (False, "cpu")
