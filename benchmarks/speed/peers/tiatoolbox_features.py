"""From slides to stored features with TIAToolbox. It takes a JSON job."""

from pathlib import Path

import numpy as np
import torch
import zarr
from same_work import IMAGENET, run
from tiatoolbox.models import DeepFeatureExtractor, IOPatchPredictorConfig
from tiatoolbox.models.architecture.vanilla import CNNBackbone
from tiatoolbox.models.models_abc import ModelABC

MEAN, DEVIATION = (255 * np.array(values, np.float32) for values in IMAGENET.values())


class Model(ModelABC):
    infer_batch = staticmethod(CNNBackbone.infer_batch)

    def __init__(self, network, amp):
        super().__init__()
        self.network, self.amp = network, amp

    def forward(self, pixels):
        with torch.autocast("cpu", torch.bfloat16, enabled=self.amp):
            return self.network(pixels)

    @staticmethod
    def preproc(tile):
        return (tile - MEAN) / DEVIATION


def prepare(network, job, amp=False, **settings):
    engine = DeepFeatureExtractor(Model(network, amp), verbose=False, **settings)
    tiling = IOPatchPredictorConfig(
        input_resolutions=[{"units": "mpp", "resolution": job["tile_mpp"]}],
        patch_input_shape=(224, 224),
        stride_shape=(224, 224),
    )

    def extract(name):
        path = Path(name)
        saving = {"save_dir": Path(job["out"], path.stem), "output_type": "zarr"}
        stores = engine.run([path], ioconfig=tiling, patch_mode=False, **saving)
        found = zarr.open(stores[path], mode="r")
        corners = found["coordinates"][:, :2] * job["tile_mpp"] / job["slide_mpp"]
        return found["features"][:], corners.round().astype(int)

    return extract


if __name__ == "__main__":
    run(prepare)
