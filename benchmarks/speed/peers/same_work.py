"""What the peers' feature scripts share: histoprog's network and weights, and the stopwatch."""

import json
import sys
import time

import numpy as np
import torch

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


class Network(torch.nn.Module):
    def __init__(self, encoder, weights):
        super().__init__()
        if encoder == "resnet18":
            import timm

            self.model = timm.create_model(f"local-dir:{weights}", pretrained=True, num_classes=0)
        else:
            from transformers import AutoModel

            self.model = AutoModel.from_pretrained(weights)
        self.eval()

    def forward(self, pixels):
        output = self.model(pixels)
        return getattr(output, "pooler_output", output).float()


def run(prepare):
    """`prepare` gives a function from a slide to its features and level-0 corners.

    A tiny slide goes first, so that late imports and compiling count as start-up.
    """
    job = json.loads(sys.argv[1])
    network = Network(job["encoder"], job["weights"])
    if job["settings"].pop("channels_last", False):
        network.to(memory_format=torch.channels_last)
    extract = prepare(network, job, **job["settings"])
    extract(job["warm_up"])
    # A last batch of one tile would be compiled anew, on the clock.
    torch.compiler.set_stance("eager_on_recompile")
    start = time.perf_counter()
    found = [extract(slide) for slide in job["slides"]]
    seconds = time.perf_counter() - start
    np.savez(f"{job['out']}/first.npz", features=found[0][0], coords=found[0][1])
    print(json.dumps({"seconds": seconds, "tiles": sum(len(coords) for _, coords in found)}))
