import numpy as np
import pytest
import torch

from histoprog.encoders.barlow_twins import Learner, barlow_twins, recolour, reframe
from histoprog.encoders.encoder import Encoder
from histoprog.formats.cohort import Specimen
from histoprog.formats.embeddings import EncoderSettings
from histoprog.formats.pretraining import quotas
from histoprog.formats.settings import TileSettings


def test_the_loss_is_the_hand_calculation():
    # Standardised, the first view's columns are a = (1, 1, -1, -1) and b = (1, -1, 1, -1), and the
    # second's are 0.6 a + 0.8 b and -b. So C has the rows (0.6, 0) and (0.8, -1).
    first = torch.tensor([[7.0, 1], [7, -1], [3, 1], [3, -1]])
    second = torch.tensor([[14.0, 0], [-2, 1], [2, 0], [-14, 1]])
    invariance, redundancy = barlow_twins(first, second)
    assert (invariance.item(), redundancy.item()) == pytest.approx((0.4**2 + 2**2, 0.8**2))


def test_patients_have_equal_quotas_and_external_ones_none():
    slides = {"a1": "a", "a2": "a", "b": "b"}
    own = [Specimen(key=key, slide_id=key, patient_id=who) for key, who in slides.items()]
    external = Specimen(key="x", slide_id="x", patient_id="x", cohort="elsewhere")
    assert quotas([*own, external], 100) == {"a1": 25, "a2": 25, "b": 50}


def test_views_take_all_eight_turns_and_most_of_the_area():
    ramps = torch.stack([*torch.meshgrid(*[torch.arange(16.0)] * 2, indexing="ij")])
    views = reframe(ramps.expand(200, -1, -1, -1), np.random.default_rng(0))
    steps = torch.stack([views[..., 9, 8], views[..., 8, 9]], 2) - views[..., 8, 8, None]
    assert len(steps.round().unique(dim=0)) == 8
    areas = steps.det().abs()
    assert 0.749 < areas.min() < 0.77
    assert 0.98 < areas.max() < 1.001


def test_colours_are_jittered_and_dropped_at_the_stated_rates():
    pink = torch.tensor([140.0, 90, 120]).view(1, 3, 1, 1).expand(4000, -1, -1, -1)
    views = recolour(pink, np.random.default_rng(0)).flatten(1)
    grey, same = views.std(1) < 1e-3, (views - pink.flatten(1)).abs().amax(1) < 1e-3
    assert grey.float().mean() == pytest.approx(0.2, abs=0.02)
    assert same.float().mean() == pytest.approx(0.8 * 0.2, abs=0.02)


def test_hpl_trains_the_authors_parameters_and_is_written_as_the_same_function(tmp_path):
    learner = Learner("hpl", TileSettings())
    assert sum(each.numel() for each in learner.parameters()) == 21_197_785
    tiles = np.random.default_rng(0).integers(256, size=(1, 224, 224, 3), dtype=np.uint8)
    with torch.no_grad():
        expected = learner.eval()(torch.from_numpy(tiles).permute(0, 3, 1, 2) / 255)
    learner.write_encoder(tmp_path)
    found = Encoder(EncoderSettings(encoder="hpl", precision="float32"), tmp_path)(tiles)
    np.testing.assert_allclose(found, expected, atol=1e-4 * expected.abs().max().item())
