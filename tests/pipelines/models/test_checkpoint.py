"""A Llama checkpoint is read as transformers reads it, or is refused."""

import json
import math

import ml_dtypes  # noqa: F401  (it gives NumPy bfloat16)
import numpy as np
import pytest
import safetensors.numpy
from llama_models import WORDS, tiny_llama

import ipuflow as ipu

LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "rope_theta": 500.0}
LENGTH = "original_max_position_embeddings"


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch", reason="needs PyTorch; see the extra `reference` in pyproject.toml")


@pytest.fixture(scope="module")
def transformers(torch):
    return pytest.importorskip("transformers", reason="needs transformers; see the extra `reference` in pyproject.toml")


def llama(folder, edits, **changes):
    """`edits` are made to the config after the weights were drawn."""
    path = tiny_llama(folder, num_hidden_layers=1, **changes) / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | edits))
    return str(folder)


@pytest.mark.parametrize(
    ("edits", "dropped"),
    [
        ({}, None),
        ({"rope_theta": 50.0, "rms_norm_eps": 0.5, "hidden_act": "swish", "rope_scaling": None}, None),
        ({"rope_theta": 50.0, "rope_parameters": {"rope_theta": 700.0}}, None),
        ({"rope_parameters": {"rope_theta": 50.0}, "rope_scaling": {"type": "linear", "factor": 4.0}}, None),
        ({"rope_parameters": LLAMA3 | {LENGTH: 16}}, None),
        ({"rope_parameters": LLAMA3 | {LENGTH: 16}, LENGTH: 48}, None),
        ({"rope_parameters": LLAMA3, "max_position_embeddings": 64}, None),
        ({"rope_scaling": LLAMA3}, None),
        ({"tie_word_embeddings": True}, None),
        ({"tie_word_embeddings": True}, "lm_head.weight"),
        ({"tie_word_embeddings": True}, "model.embed_tokens.weight"),
        ({"mlp_bias": False}, None),
    ],
)
def test_the_logits_are_those_of_transformers(models, torch, transformers, tmp_path, rng, edits, dropped):
    model = llama(tmp_path, edits, attention_bias=True, mlp_bias=True)
    weights = safetensors.numpy.load_file(tmp_path / "model.safetensors")
    weights.pop(dropped, None)
    safetensors.numpy.save_file(weights, tmp_path / "model.safetensors")
    tokens = rng.integers(WORDS, size=24).tolist()
    with torch.no_grad():
        theirs = transformers.LlamaForCausalLM.from_pretrained(model, dtype=torch.float32)(torch.tensor([tokens]))

    checkpoint = models("checkpoint")
    config = checkpoint.read_config(model)
    ours = models("llama_reference").reference_logits(config, checkpoint.read_weights(model, config), tokens)
    # Both are FP32, and the logits reach about 30.
    np.testing.assert_allclose(ours, theirs.logits[0].numpy(), atol=1e-3)


@pytest.mark.parametrize(
    ("edits", "generation"),
    [
        ({"eos_token_id": 5}, {"eos_token_id": [7, 9]}),
        ({"eos_token_id": 5}, {}),
        ({"eos_token_id": [5, 6]}, None),
        ({}, None),
    ],
)
def test_the_end_tokens_are_those_of_transformers(models, transformers, tmp_path, edits, generation):
    model = llama(tmp_path, edits)
    if generation is not None:
        (tmp_path / "generation_config.json").write_text(json.dumps(generation))
    theirs = transformers.LlamaForCausalLM.from_pretrained(model).generation_config.eos_token_id
    assert list(models("checkpoint").read_end_tokens(model)) == np.ravel([] if theirs is None else theirs).tolist()


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ({"rms_norm_eps": math.nan}, '"rms_norm_eps" must be a number from 1e-30 to 1e30, not NaN'),
        ({"rope_theta": math.inf}, '"rope_theta" must be a number .* not Infinity'),
        ({"rope_theta": "1e4"}, '"rope_theta" must be a number'),
        ({"hidden_size": None}, '"hidden_size" must be a whole number .* but it is missing'),
        ({"rope_scaling": {"type": "linear"}}, '"factor" must be a number .* but it is missing'),
        ({"rope_scaling": "linear"}, '"rope_scaling" must be an object'),
        ({"rope_scaling": {"rope_type": "yarn", "factor": 2}}, '"rope_type" must be "default" or "linear" or "llama3"'),
        ({"rope_scaling": LLAMA3 | {"high_freq_factor": 1}}, '"low_freq_factor" must be below'),
        ({"rope_parameters": {"full_attention": LLAMA3}}, "rotary frequencies of its own"),
        ({"partial_rotary_factor": 0.5}, '"partial_rotary_factor" must be 1'),
        ({"tie_word_embeddings": "false"}, "must be true or false"),
        ({"quantization_config": {"quant_method": "fp8"}}, "unquantised"),
    ],
)
def test_a_wrong_config_is_refused(models, tmp_path, edits, message):
    with pytest.raises(ipu.Error, match=rf"config\.json: .*{message}"):
        models("checkpoint").read_config(llama(tmp_path, edits))
