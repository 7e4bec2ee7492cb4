"""`python uncompiled_descent.py IN.npy OUT.h5`: an atlas by pynndescent, run as plain Python.

That takes seconds, where numba takes over a minute to compile it.
"""

import os
import sys
from pathlib import Path

import numpy as np

from histoprog.atlas.discovery import discover
from histoprog.formats.embeddings import Origin
from histoprog.formats.settings import AtlasSettings

os.environ["NUMBA_DISABLE_JIT"] = "1"
import pynndescent

# These two exist only as machine code.
for name, module in sys.modules.items():
    if name.startswith(pynndescent.__name__):
        module.int32_bits_as_float32 = lambda x: np.int32(x).view(np.float32)
        module.float32_bits_as_int32 = lambda x: np.float32(x).view(np.int32)

points = np.load(sys.argv[1])
settings = AtlasSettings(resolution=1, atlas_dimensions=16, neighbours="pynndescent")
with np.errstate(over="ignore"):
    discover(points, Origin(width=points.shape[1]), "1", settings).write(Path(sys.argv[2]))
