import subprocess
import sys

# A fresh process, since the danger is in its first call. Quick switching makes the threads meet.
FIRST_CALLS = """
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np

from histoprog.encoders.graphs import Graph, ov
from openvino import opset13

tile = opset13.parameter([1, 3], np.uint8)
graph = Graph(ov.Model(opset13.convert(tile, np.float32), [tile]), "float32", 2)
together = Barrier(16)

def embed(grey):
    together.wait()
    return int(graph(np.full((1, 3), grey, np.uint8))[0, 0])

sys.setswitchinterval(1e-5)
with ThreadPoolExecutor(16) as pool:
    print(list(pool.map(embed, range(16))))
"""


def test_threads_that_make_their_first_calls_together_do_not_deadlock():
    said = subprocess.check_output([sys.executable, "-c", FIRST_CALLS], text=True, timeout=120)
    assert said.strip() == str(list(range(16)))
