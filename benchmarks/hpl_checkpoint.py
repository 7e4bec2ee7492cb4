"""Check the HPL network against the authors' graph, by way of a real TensorFlow checkpoint.

    python benchmarks/hpl_checkpoint.py FOLDER

FOLDER holds variables.csv (name, shape, trainable) and reference.npz: two images `img`, and the `z`
that the authors' graph gives for them under the synthetic weights below. It needs TensorFlow.
"""

import csv
import multiprocessing
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np

from histoprog.cli.encoders import Channels, convert_hpl

TOLERANCE = 1e-4


def synthetic(name, shape):
    r = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
    kinds = {"gamma": 1 + 0.1 * r, "moving_variance": 0.5 * np.exp(0.2 * r), "u": r}
    return kinds.get(name.rpartition("/")[2], 0.1 * r).astype(np.float32)


def write_and_convert(folder, work):
    import tensorflow.compat.v1 as tf

    with (folder / "variables.csv").open() as file:
        shapes = {
            row["name"]: list(map(int, row["shape"].split("x"))) for row in csv.DictReader(file)
        }
    shapes["contrastive_encoder/dense_layer_z_rep/bias/Adam"] = [128]
    with tf.Graph().as_default(), tf.Session() as session:
        variables = {name: tf.get_variable(name, shape) for name, shape in shapes.items()}
        feed = {v.initializer.inputs[1]: synthetic(n, shapes[n]) for n, v in variables.items()}
        session.run([variable.initializer for variable in variables.values()], feed)
        tf.train.Saver().save(session, str(work / "BarlowTwins_3.ckt"), write_meta_graph=False)
    convert_hpl(work / "BarlowTwins_3.ckt.index", work / "encoder", Channels.BGR)


def main(folder):
    with tempfile.TemporaryDirectory() as work:
        # TensorFlow and PyTorch are kept in separate processes, as they are in use.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(write_and_convert, (folder, Path(work)))
        from histoprog.encoders.encoder import Encoder
        from histoprog.formats.embeddings import EncoderSettings

        reference, errors = np.load(folder / "reference.npz"), {}
        # The graph was fed the images as stored, so to a BGR encoder they are these in RGB.
        rgb = np.ascontiguousarray(reference["img"][..., ::-1])
        for precision in ("float32", "bfloat16"):
            settings = EncoderSettings(encoder="hpl", precision=precision)
            z = Encoder(settings, Path(work, "encoder"))(rgb)
            errors[precision] = np.abs(z - reference["z"]).max() / np.abs(reference["z"]).max()
            print(f"{precision}: z differs by {errors[precision]:.1e} of its largest value")
    return int(not errors["float32"] < TOLERANCE)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
