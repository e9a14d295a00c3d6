"""The five likeliest labels of each image, by ResNet-50 in FP16. NumPy checks them in FP32.

ipuflow run pipelines/resnet.py --set images=cat.jpg
ipuflow run pipelines/resnet.py --set "images=dog.png|holiday"      # files or folders. Nothing is compiled again
ipuflow run pipelines/resnet.py --set images=holiday --set batch=4  # fewer cycles for each image
"""

import numpy as np
from models.images import example, image_files, read_image
from models.resnet import ChipLayers, NumpyLayers, ResNet

import ipuflow as ipu
from ipuflow import ops

LEAST_COSINE = 0.999
SHOWN = 5
MAX_IMAGES = 1024

size = ipu.option("size", 224)
batch = ipu.option("batch", 1)
if not (1 <= size <= 1024 and 1 <= batch <= MAX_IMAGES):
    raise ipu.Error(f"size must be from 1 to 1024 and batch from 1 to {MAX_IMAGES}, not {size} and {batch}")
files = image_files(filter(None, ipu.option("images", "").split("|")))
if len(files) > MAX_IMAGES:
    raise ipu.Error(f"there are {len(files):,} images, and one run takes {MAX_IMAGES:,}; give fewer")
names = list(map(str, files)) or ["a drawing of the Mandelbrot set (give your own with --set images=FILE)"]
pixels = np.stack([read_image(file, size) for file in files] or [example(size)])

model = ResNet(ipu.option("model", "microsoft/resnet-50"))
g = ipu.Graph()
logits = model.logits(g.input("pixels", (batch, *pixels.shape[1:]), "float16"), ChipLayers(g, model))
g.output("logits", logits)
g.output("probabilities", ops.softmax(logits))


def printable(text):
    return "".join(character if character.isprintable() else "?" for character in text)


def classify(session):
    """One call for each batch, so that the number of images is no part of the program."""
    batches = np.resize(pixels.astype(np.float16), (-(-len(pixels) // batch), batch, *pixels.shape[1:]))
    calls = [session.run({"pixels": images}) for images in batches]
    outputs = {name: np.concatenate([call[name] for call in calls])[: len(pixels)] for name in calls[0]}
    for name, probabilities in zip(names, outputs["probabilities"], strict=True):
        print(printable(name))
        for number in np.argsort(-probabilities)[:SHOWN]:
            print(f"{probabilities[number]:8.1%}  {printable(model.labels[number])}")
    return outputs


def agrees_with_numpy(outputs):
    ours = outputs["logits"].astype(np.float64)
    theirs = np.concatenate([model.logits(image[None], NumpyLayers(model)) for image in pixels])
    least = np.min(np.vecdot(ours, theirs) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1))
    assert least >= LEAST_COSINE, f"an image's logits have a cosine similarity with NumPy's of only {least:.6f}"
    return True, np.abs(ours - theirs).max() / np.abs(theirs).max()


pipeline = ipu.Pipeline(g, drive=classify, check=agrees_with_numpy, tiles=ipu.option("tiles", 1472))
