"""pipelines/siglip.py: a tiny model against transformers, and the whole one with its cycles."""

import runpy

import numpy as np
import pytest
from helpers import ROOT, normal, relative_rms

import ipuflow as ipu

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def examples_on_the_path(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "pipelines")


def transformers_weights(model, weights):
    """Ours, by the names that transformers gives them. Its patches are of one channel, and its images square."""

    def joined(part, *names):
        return np.concatenate([weights[f"{name}.{part}"].T for name in names])

    layers = {"post_layernorm": "head.first_norm", "head.layernorm": "head.second_norm"}
    layers |= {"head.attention.out_proj": "head.out", "head.mlp.fc1": "head.up", "head.mlp.fc2": "head.down"}
    names = {"layer_norm1": "first_norm", "layer_norm2": "second_norm", "self_attn.out_proj": "out"}
    names |= {"mlp.fc1": "up", "mlp.fc2": "down"}
    state = {"embeddings.position_embedding.weight": weights["positions"], "head.probe": weights["probe"]}
    for part in ("weight", "bias"):
        state[f"embeddings.patch_embedding.{part}"] = joined(part, "stem")
        state[f"head.attention.in_proj_{part}"] = joined(part, "head.query", "head.key", "head.value")
        state |= {f"{theirs}.{part}": joined(part, ours) for theirs, ours in layers.items()}
        for number in range(model.depth):
            block = f"encoder.layers.{number}"
            state |= {
                f"{block}.{theirs}.{part}": joined(part, f"layer{number}.{ours}") for theirs, ours in names.items()
            }
            for letter, third in zip("qkv", np.split(joined(part, f"layer{number}.qkv"), 3), strict=True):
                state[f"{block}.self_attn.{letter}_proj.{part}"] = third
    return state


def test_a_tiny_one_agrees_with_transformers(rng):
    transformers = pytest.importorskip("transformers")
    torch = pytest.importorskip("torch")
    from models.siglip import ChipOperators, NumpyOperators, SigLIP

    model = SigLIP(depth=3, tokens=81, patch=25, width=48, hidden=80, heads=2)
    weights = model.random_weights(seed=0)
    sizes = {"hidden_size": 48, "intermediate_size": 80, "num_hidden_layers": 3, "num_attention_heads": 2}
    theirs = transformers.SiglipVisionModel(
        transformers.SiglipVisionConfig(num_channels=1, image_size=45, patch_size=5, **sizes)
    )
    state = transformers_weights(model, weights)
    for name, parameter in theirs.named_parameters():
        parameter.data = torch.tensor(state[name.removeprefix("vision_model.")]).float().reshape(parameter.shape)
    patches, others = normal(rng, (2, 2, 81, 25), scale=0.5)
    images = patches.reshape(2, 1, 9, 9, 5, 5).swapaxes(3, 4).reshape(2, 1, 45, 45)
    expected = theirs.eval()(torch.tensor(images).float()).pooler_output.detach().numpy()[:, None]
    assert relative_rms(model.embed(patches.astype(np.float32), NumpyOperators(weights)), expected) < 1e-5

    g = ipu.Graph()
    g.output("embedding", model.embed(g.input("patches", patches.shape, "float16"), ChipOperators(g, weights)))
    quantized = ipu.quantize(g, "float8", "float8", calibration=[{"patches": others}])
    result = ipu.Pipeline(quantized, {"patches": patches}, tiles=12).run()
    assert relative_rms(result.outputs["embedding"], expected) < 0.14  # which is a cosine of 0.99
    assert result.check.passed


def test_so400m():
    """A change that moves its cycles by more than 3% must update them here and in docs/performance.md."""
    result = runpy.run_path(str(ROOT / "pipelines/siglip.py"))["pipeline"].run()
    assert result.check.passed
    assert result.cycles == pytest.approx(6_518_238, rel=0.03)
