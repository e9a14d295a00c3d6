"""A checkpoint is read as transformers reads it, or is refused."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
from helpers import relative_rms
from llama_models import WORDS, edit_config, tiny_llama

import ipuflow as ipu
from ipuflow.ir.evaluate import evaluate
from ipuflow.llm.checkpoint import WeightFiles
from ipuflow.llm.config import read_config, read_end_tokens
from ipuflow.llm.decoder import DecoderOptions, decoder_graph

LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "rope_theta": 500.0}
LENGTH = "original_max_position_embeddings"
FP16_ERROR = 2e-3  # four roundings of the products' operands. Each mistake that is tested for is ten times as large
YARN = {"rope_type": "yarn", "factor": 4.0, LENGTH: 64}


def llama(folder, edits, **changes):
    """`edits` are made to the config after the weights were drawn."""
    return edit_config(tiny_llama(folder, num_hidden_layers=1, **changes), edits)


def logits_of_the_graph(model, tokens):
    """NumPy evaluates the graph that the chip would run. test_model.py runs it on the chip."""
    config = read_config(model)
    checkpoint = WeightFiles(model, config)
    config = replace(config, is_tied="lm_head.weight" not in checkpoint)
    options = DecoderOptions("float16", len(tokens), len(tokens), prompt_logits=True)
    traced = decoder_graph(config, options, lambda weight: weight.read(checkpoint)).traced()
    arrays = {**traced.parameters, "block": np.int32(tokens), "start": np.array(0, np.int32)}
    return evaluate(traced.computation, arrays, "prefill")["block_logits"].array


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
        ({"rope_scaling": YARN}, None),
        ({"rope_scaling": YARN | {"beta_fast": 4, "beta_slow": 0.5, "truncate": False, "attention_factor": 0.7}}, None),
        ({"rope_scaling": YARN | {"mscale": 3.0, "mscale_all_dim": 0.5}}, None),
        ({"tie_word_embeddings": True}, None),
        ({"tie_word_embeddings": True}, "lm_head.weight"),
        ({"tie_word_embeddings": True}, "model.embed_tokens.weight"),
        ({"mlp_bias": False}, None),
    ],
)
def test_the_logits_are_those_of_transformers(their_logits, tmp_path, rng, edits, dropped):
    model = llama(tmp_path, edits, attention_bias=True, mlp_bias=True)
    weights = safetensors.numpy.load_file(tmp_path / "model.safetensors")
    weights.pop(dropped, None)
    safetensors.numpy.save_file(weights, tmp_path / "model.safetensors")
    tokens = rng.integers(WORDS, size=24).tolist()
    assert relative_rms(logits_of_the_graph(model, tokens), their_logits(model, tokens)) < FP16_ERROR


@pytest.mark.parametrize(
    ("changes", "edits"),
    [
        ({"model_type": "llama", "head_dim": 16, "shards": 3}, {"head_dim": ...}),
        ({"model_type": "qwen2"}, {"mlp_bias": True, "attention_bias": False, "sliding_window": 4}),
        ({"model_type": "qwen2", "num_key_value_heads": 4}, {"num_key_value_heads": None}),
        ({"model_type": "qwen2"}, {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1}),
        ({"model_type": "qwen3", "head_dim": 128}, {"head_dim": ..., "rope_scaling": YARN}),
        ({"model_type": "qwen3", "attention_bias": True, "tie_word_embeddings": True}, {}),
    ],
)
def test_each_family_has_its_own_layers_and_defaults(their_logits, tmp_path, rng, changes, edits):
    model = llama(tmp_path, edits, **changes)
    tokens = rng.integers(WORDS, size=24).tolist()
    assert relative_rms(logits_of_the_graph(model, tokens), their_logits(model, tokens)) < FP16_ERROR


@pytest.mark.parametrize(
    ("edits", "generation"),
    [
        ({"eos_token_id": 5}, {"eos_token_id": [7, 9]}),
        ({"eos_token_id": 5}, {}),
        ({"eos_token_id": [5, 6]}, None),
        ({}, None),
    ],
)
def test_the_end_tokens_are_those_of_transformers(transformers, tmp_path, edits, generation):
    model = llama(tmp_path, edits)
    if generation is not None:
        (tmp_path / "generation_config.json").write_text(json.dumps(generation))
    theirs = transformers.LlamaForCausalLM.from_pretrained(model).generation_config.eos_token_id
    assert list(read_end_tokens(model)) == np.ravel([] if theirs is None else theirs).tolist()


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ({"rms_norm_eps": math.nan}, '"rms_norm_eps" must be a number from 1e-30 to 1e30, not NaN'),
        ({"rope_theta": math.inf}, '"rope_theta" must be a number .* not Infinity'),
        ({"rope_theta": "1e4"}, '"rope_theta" must be a number'),
        ({"hidden_size": None}, '"hidden_size" must be a whole number .* but it is missing'),
        ({"rope_scaling": {"type": "linear"}}, '"factor" must be a number .* but it is missing'),
        ({"rope_scaling": "linear"}, '"rope_scaling" must be an object'),
        ({"rope_scaling": {"rope_type": "dynamic", "factor": 2}}, '"rope_type" must be "default" or "linear" or'),
        ({"rope_scaling": LLAMA3 | {"high_freq_factor": 1}}, '"low_freq_factor" must be below'),
        ({"rope_parameters": {"full_attention": LLAMA3}}, "rotary frequencies of its own"),
        ({"partial_rotary_factor": 0.5}, '"partial_rotary_factor" must be 1'),
        ({"tie_word_embeddings": "false"}, "must be true or false"),
        ({"quantization_config": {"quant_method": "fp8"}}, "unquantised"),
        ({"model_type": "gpt2"}, '"model_type" must be "llama" or "qwen2" or "qwen3", not "gpt2"'),
        ({"model_type": []}, '"model_type" must be'),
        ({"hidden_act": "gelu"}, '"hidden_act" must be'),
        ({"num_key_value_heads": 3}, '"num_key_value_heads" is 3'),
        ({"model_type": "qwen2", "use_sliding_window": True, "max_window_layers": 0}, '"use_sliding_window" must be'),
        ({"model_type": "qwen3", "layer_types": ["sliding_attention"]}, '"layer_types" must be'),
    ],
)
def test_a_wrong_config_is_refused(tmp_path, edits, message):
    with pytest.raises(ipu.Error, match=rf"config\.json: .*{message}"):
        read_config(llama(tmp_path, edits))


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ({"hidden_size": 32}, r"is floats of shape \(96, 32\), but it is BF16 of shape \(96, 64\)"),
        ({"attention_bias": True}, r'q_proj\.bias" is floats of shape .* but it is missing'),
    ],
)
def test_weights_that_do_not_match_the_config_are_refused(tmp_path, edits, message):
    model = llama(tmp_path, edits)
    with pytest.raises(ipu.Error, match=message):
        WeightFiles(model, read_config(model))


@pytest.mark.parametrize("value", [1e5, math.nan])
def test_a_weight_beyond_fp16_is_refused(tmp_path, value):
    model = llama(tmp_path, {})
    weights = safetensors.numpy.load_file(tmp_path / "model.safetensors")
    weights["model.norm.weight"][5] = value
    safetensors.numpy.save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(ipu.Error, match=r"norm\.weight has a value beyond FP16"):
        logits_of_the_graph(model, [1])
