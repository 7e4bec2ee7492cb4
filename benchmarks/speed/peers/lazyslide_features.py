"""From slides to stored features with LazySlide. It takes a JSON job."""

import warnings

import lazyslide as zs
import torch
from same_work import IMAGENET, run
from torchvision.transforms import v2
from wsidata import open_wsi


def prepare(network, job, reader=None, compile=False, **settings):
    warnings.filterwarnings("ignore", "zarr v3 autosharding")
    # Its own transform for timm's models would crop each tile, and so change the scale.
    steps = v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(**IMAGENET)
    settings |= {"transform": v2.Compose(steps), "pbar": False, "return_features": True}
    if compile:
        # As `compile=True` does for its own models, but once for all slides and sizes of batch.
        network = torch.compile(network, dynamic=True)
    if settings.get("amp"):
        settings["autocast_dtype"] = torch.bfloat16

    def extract(path):
        slide = open_wsi(path, store=job["out"], reader=reader)
        zs.pp.find_tissues(slide)
        zs.pp.tile_tissues(slide, 224, mpp=job["tile_mpp"], background_fraction=0.4)
        features = zs.tl.feature_extraction(slide, network, device="cpu", **settings)
        slide.write()
        return features, slide["tiles"].bounds[["minx", "miny"]].to_numpy(int)

    return extract


if __name__ == "__main__":
    run(prepare)
