"""A small convolutional net learns scikit-learn's handwritten digits. Every step of its training is tile code.

ipuflow run pipelines/train_digits.py                           # writes loss.png
ipuflow run pipelines/train_digits.py --set epochs=10 --set rate=0.005      # nothing is compiled again
ipuflow run pipelines/train_digits.py --set dtype=float32

The digits are from Alpaydin and Kaynak's "Optical Recognition of Handwritten Digits", in the UCI repository.
"""

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits

import ipuflow as ipu
from ipuflow import ops

epochs = ipu.option("epochs", 5)
peak_rate = ipu.option("rate", 0.01)
dtype = ipu.option("dtype", "float16")
picture = ipu.option("picture", "loss.png")
BATCH = 36
HELD_OUT = 10 * BATCH
LEAST_ACCURACY = 0.95
if epochs < 1 or dtype not in ("float16", "float32"):
    raise ipu.Error("give at least one epoch, and float16 or float32 as the dtype, as in --set epochs=5")

rng = np.random.default_rng(0)
digits = load_digits()
order = rng.permutation(len(digits.images))
images = (digits.images[order, None] / 16).astype(dtype)
labels = digits.target[order].astype(np.int32)

g = ipu.Graph()
weights = {}
for layer, shape in {"first": (16, 1, 3, 3), "second": (32, 16, 3, 3), "head": (10, 4 * 4 * 32)}.items():
    values = rng.normal(0, np.sqrt(1 / np.prod(shape[1:])), shape).astype(dtype)
    weights[layer] = g.parameter(f"{layer}.weight", values), g.parameter(f"{layer}.bias", np.zeros(shape[0], dtype))


def logits_of(x, training):
    for layer in ("first", "second"):
        with g.scope(layer):
            x = ops.relu(ops.conv2d(x, *weights[layer], padding=1))
    with g.scope("head"):
        features = ops.max_pool2d(x, 2).transpose(0, 2, 3, 1).reshape(BATCH, -1)
        weight, bias = weights["head"]
        return ops.dropout(features, 0.2, training) @ weight.T + bias


logits = logits_of(g.input("images", (BATCH, 1, 8, 8), dtype), training=True)
loss = ops.cross_entropy(logits, g.input("labels", (BATCH,), "int32"))
# The learning rate is an input, so its schedule is no part of the program.
ipu.optim.AdamW(g.parameters, lr=g.input("rate", (), "float32")).minimize(loss)
g.output("loss", loss)

with g.entry("classify"):
    g.output("digits", logits_of(g.input("unseen", (BATCH, 1, 8, 8), dtype), training=False).argmax(1))


def accuracy_of(session):
    batches = images[:HELD_OUT].reshape(-1, BATCH, 1, 8, 8)
    found = [session.run({"unseen": batch}, entry="classify")["digits"] for batch in batches]
    return np.mean(np.concatenate(found) == labels[:HELD_OUT])


def plot(losses):
    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes = figure.subplots()
    axes.semilogy(losses)
    axes.set(xlabel="step", ylabel="cross entropy", title="The loss on each batch of digits")
    figure.savefig(picture)


def train(session):
    shuffler = np.random.default_rng(1)
    steps = (len(images) - HELD_OUT) // BATCH  # in an epoch
    losses = []
    for epoch in range(epochs):
        shuffled = shuffler.permutation(np.arange(HELD_OUT, len(images)))
        for batch in shuffled[: steps * BATCH].reshape(steps, BATCH):
            rate = np.array(peak_rate * (1 - len(losses) / (epochs * steps)), np.float32)
            losses.append(session.run({"images": images[batch], "labels": labels[batch], "rate": rate})["loss"])
        accuracy = accuracy_of(session)
        print(
            f"epoch {epoch + 1} of {epochs}: loss {np.mean(losses[-steps:]):.4f}, "
            f"and {accuracy:.1%} of {HELD_OUT} held-out images are right",
            flush=True,
        )
    plot(losses)
    return {"losses": losses, "accuracy": accuracy, **session.parameters()}


def has_learnt(outputs):
    assert outputs["accuracy"] >= LEAST_ACCURACY, f"only {outputs['accuracy']:.1%} of the held-out images are right"


pipeline = ipu.Pipeline(g, drive=train, check=has_learnt, tiles=ipu.option("tiles", 4))
