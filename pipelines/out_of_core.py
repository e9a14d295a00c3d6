"""Calibrating 1.25 GiB of images, which is more than the chip holds, in one call.

The images stay in a host buffer, which the chip reads and writes a batch at a time. One stream brings each batch's
gains, and another takes back its brightest pixels.

ipuflow run pipelines/out_of_core.py
ipuflow run pipelines/out_of_core.py --set batches=3 --set pixels=256 --set tiles=4
"""

import numpy as np

import ipuflow as ipu

batches = ipu.option("batches", 40)
batch = ipu.option("batch", 32)
pixels = ipu.option("pixels", 512 * 512)
dark = np.random.default_rng(0).integers(0, 16, pixels).astype(np.float32)

g = ipu.Graph()
images = g.host_buffer("images", (batches * batch, pixels), "float32")
background = g.parameter("dark", dark)


def calibrate(start):
    done = (images.read(start, batch) - background) * g.receive("gains", (batch, 1), "float32")
    images.write(start, done)
    g.send("brightest", ipu.ops.max(done, axis=1))
    return [start + batch]


g.repeat(batches, calibrate, [ipu.ops.full(g, (), 0)])


def exposures():
    """Each batch's pixels and gains. They are whole numbers, so the results are exact."""
    rng = np.random.default_rng(1)
    for _ in range(batches):
        yield rng.integers(0, 4096, (batch, pixels), np.int16), rng.integers(1, 9, (batch, 1)).astype(np.float32)


stored = np.empty(images.shape, np.float32)  # a np.memmap would do as well


def drive(session):
    gains = []
    brightest = []
    for rows, (raw, gain) in zip(np.split(stored, batches), exposures(), strict=True):
        rows[:] = raw
        gains.append(gain)
    session.buffers["images"] = stored
    session.run(streams={"gains": iter(gains), "brightest": brightest.append})
    return {"brightest": np.stack(brightest)}


def check(outputs):
    for rows, brightest, (raw, gain) in zip(np.split(stored, batches), outputs["brightest"], exposures(), strict=True):
        assert np.array_equal(rows, (raw - dark) * gain), "an image is wrong"
        assert np.array_equal(brightest, rows.max(axis=1)), "a brightest pixel is wrong"


pipeline = ipu.Pipeline(g, tiles=ipu.option("tiles", 1472), drive=drive, check=check)
