"""pipelines/resnet.py, on a tiny model that transformers makes, and under `slow` on the real one."""

import json

import numpy as np
import pytest
from helpers import BUILD_STAGES, ROOT, ran
from onnx_models import cosines
from PIL import Image

MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def classify(project, status=0, **options):
    settings = (f"--set={key}={value}" for key, value in options.items())
    return project.ipuflow("run", ROOT / "pipelines/resnet.py", "--json", "--out=out", *settings, status=status)


def save_picture(path, seed, size):
    """It gives the pixels that a model of this size should see. The border is cut off, and nothing is rescaled."""
    border = size // 14
    coarse = Image.fromarray(np.random.default_rng(seed).integers(0, 256, (6, 6, 3), np.uint8))
    picture = coarse.resize((size + 2 * border, size + 2 * border), Image.Resampling.BILINEAR)
    picture.save(path)
    return ((np.float32(picture)[border:-border, border:-border] / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)


def check_against_pytorch(project, done, model, pixels):
    import torch

    expected = model.eval()(torch.from_numpy(np.stack(pixels))).logits.detach().numpy()
    assert json.loads(done.stdout)["check"]["passed"]
    assert cosines(np.load(project.folder / "out/outputs.npz")["logits"], expected).min() > 0.999
    assert done.stderr.count("%  ") == 5 * len(pixels)
    assert all(f"%  {model.config.id2label[best]}\n" in done.stderr for best in expected.argmax(axis=1))


def test_a_tiny_resnet(project):
    transformers = pytest.importorskip("transformers")
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1], num_labels=7)
    model = transformers.ResNetForImageClassification(config)
    model.train()(torch.randn(8, 3, 28, 28))  # which moves the statistics of its norms
    model.save_pretrained(project.folder / "tiny")
    (project.folder / "pictures").mkdir()
    pixels = [save_picture(project.folder / f"pictures/{seed}.png", seed, 28) for seed in range(3)]
    done = classify(project, model="tiny", images="pictures", size=28, batch=2, tiles=4)
    check_against_pytorch(project, done, model, pixels)


def test_a_file_that_is_no_image_is_refused(project):
    project.write("cat.jpg", "meow")
    assert "cat.jpg cannot be read as an image" in classify(project, status=1, images="cat.jpg").stderr


@pytest.mark.slow
def test_resnet_50(project):
    model = pytest.importorskip("transformers").ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    classify(project)
    pixels = [save_picture(project.folder / "new.png", 0, 224)]
    done = classify(project, images="new.png")
    check_against_pytorch(project, done, model, pixels)
    assert not ran(json.loads(done.stdout)["stages"]) & BUILD_STAGES
