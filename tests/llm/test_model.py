"""Language models on the simulated chip, and `ipuflow generate`."""

import json
import os
import re

import numpy as np
import pytest
import safetensors.numpy
from click.testing import CliRunner
from helpers import ROOT, relative_rms
from llama_models import LLAMA_1B, edit_config, tiny_llama

import ipuflow as ipu
from ipuflow.cache.executor import Executor, using
from ipuflow.cli.app import app
from ipuflow.target.packing import Packing, quantize, unpack

PROMPT = list(range(3, 25))  # a block, and a part of one
CLEAR_LEAD = 0.05  # of one logit over another, which reach about 30


def generate(model, *flags, prompt=PROMPT, status=0):
    arguments = ["generate", str(model), " ".join(f"w{token}" for token in prompt), *map(str, flags)]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def test_a_tiny_qwen3_gives_the_tokens_of_transformers(their_logits, tmp_path):
    model = tiny_llama(tmp_path, model_type="qwen3", num_hidden_layers=2)
    flags = ("--context", 30, "--tiles", 3)
    report = json.loads(generate(model, *flags, "--json").stdout)
    tokens = report["tokens"]
    assert report["text"] == " ".join(f"w{token}" for token in tokens)
    assert len(report["cycles"]) == len(tokens) == 8
    assert report["simulated"] is True
    assert len(set(tokens)) > 4  # so the comparison cannot pass by a fixed point
    logits = their_logits(model, PROMPT + tokens[:-1])[-8:]
    assert (logits.max(axis=1) - logits[range(8), tokens]).max() < CLEAR_LEAD

    (model / "generation_config.json").write_text(json.dumps({"eos_token_id": [200, tokens[2]]}))
    assert generate(model, *flags).stdout.split() == [f"w{token}" for token in tokens[: tokens.index(tokens[2]) + 1]]

    drawn = [generate(model, *flags, "--temperature", 20, "--seed", seed).stdout for seed in (1, 1, 2)]
    assert drawn[0] == drawn[1] != drawn[2]


@pytest.mark.slow
@pytest.mark.parametrize("is_tied", [False, True])
def test_several_cards_give_the_tokens_of_transformers(their_logits, tmp_path, is_tied):
    model = tiny_llama(tmp_path, num_hidden_layers=5, tie_word_embeddings=is_tied)
    tokens = json.loads(generate(model, "--context", 30, "--tiles", 2, "--cards", 3, "--json").stdout)["tokens"]
    logits = their_logits(model, PROMPT + tokens[:-1])[-8:]
    assert (logits.max(axis=1) - logits[range(8), tokens]).max() < CLEAR_LEAD


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {"model_type": "qwen2", "tie_word_embeddings": True, "num_key_value_heads": 1},
        {"hidden_size": 52, "intermediate_size": 70, "head_dim": 10, "attention_bias": True, "mlp_bias": True},
    ],
)
def test_a_prompts_probabilities_are_those_of_transformers(their_logits, tmp_path, changes):
    model = ipu.llm.LanguageModel(tiny_llama(tmp_path, **changes), context=23, tiles=7, prompt_logits=True)
    with model.load() as session:
        ours = model.log_probabilities(session, PROMPT)
    theirs = their_logits(tmp_path, PROMPT)
    theirs -= np.logaddexp.reduce(theirs, axis=1, keepdims=True)
    assert relative_rms(ours, theirs) < 2e-3  # a few roundings to FP16


@pytest.mark.slow
@pytest.mark.parametrize("weights", ["int4", "int8", "float8"])
def test_packed_weights_give_what_transformers_does_with_the_same_values(their_logits, tmp_path, weights):
    folder = tiny_llama(tmp_path, tie_word_embeddings=weights == "int4", intermediate_size=80, num_hidden_layers=2)
    model = ipu.llm.LanguageModel(folder, weights, context=32, tiles=5, prompt_logits=True)
    with model.load() as session:
        ours = model.log_probabilities(session, PROMPT)
        tokens = list(model.generate(session, PROMPT, 4))
    # For transformers, the checkpoint is given the values that quantising leaves.
    arrays = safetensors.numpy.load_file(folder / "model.safetensors")
    for name, array in arrays.items():
        if array.ndim == 2:
            packing = Packing(weights, *array.shape)
            arrays[name] = np.ascontiguousarray(unpack(quantize(array, packing), packing))
    safetensors.numpy.save_file(arrays, folder / "model.safetensors")
    theirs = their_logits(folder, PROMPT + tokens[:-1])
    theirs -= np.logaddexp.reduce(theirs, axis=1, keepdims=True)
    assert relative_rms(ours, theirs[: len(PROMPT)]) < 2e-3  # a few roundings to FP16
    assert (theirs[-4:].max(axis=1) - theirs[-4:][range(4), tokens]).max() < CLEAR_LEAD


def test_weights_are_packed_again_only_when_their_values_change(tmp_path):
    folder = tiny_llama(tmp_path / "model")
    file = folder / "model.safetensors"

    def times_packed():
        executor = Executor(tmp_path / "cache")
        with using(executor):
            ipu.llm.LanguageModel(folder, "int4", context=16, tiles=2).pipeline()
        return executor.counts["pack_weights"].ran

    assert [times_packed(), times_packed()] == [1, 0]
    before = file.stat()
    arrays = safetensors.numpy.load_file(file)
    safetensors.numpy.save_file({name: -array for name, array in arrays.items()}, file)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert times_packed() == 1


@pytest.mark.parametrize(
    ("edits", "flags", "advice"),
    [
        (LLAMA_1B, (), "--weights int4"),
        (LLAMA_1B, ("--weights", "int4", "--context", 100_000), "--context 512"),
        (LLAMA_1B, ("--context", 100_000, "--tiles", 64), "--weights int4 with --context 512 with --tiles 1472"),
        ({"vocab_size": 1000, "hidden_size": 128}, ("--tiles", 1, "--context", 64), "--tiles 4, or --weights int4"),
    ],
)
def test_a_model_that_does_not_fit_is_refused_without_its_weights(tmp_path, edits, flags, advice):
    model = edit_config(tiny_llama(tmp_path), edits)
    (tmp_path / "model.safetensors").unlink()
    assert re.search(rf"does not fit: .*; use (--cards \d+, or )?{advice}$", generate(model, *flags, status=1).stderr)


@pytest.mark.parametrize(
    ("flags", "prompt", "message"),
    [
        (("--tokens", 500), PROMPT, "22 tokens and 500 new ones do not fit .* use --context 522"),
        (("--tokens", 0), PROMPT, "new tokens must be a whole number of at least 1"),
        ((), [], "the prompt has no tokens"),
        (("--weights", "int3"), PROMPT, "must be float16 or float8 or int8 or int4"),
        (("--context", 0), PROMPT, "the context must be"),
        (("--tiles", 2000), PROMPT, "tiles must be"),
        (("--chat",), PROMPT, 'has no "chat_template"'),
    ],
)
def test_a_wrong_request_is_refused(tmp_path, flags, prompt, message):
    assert re.search(message, generate(tiny_llama(tmp_path), *flags, prompt=prompt, status=1).stderr)


@pytest.mark.slow
def test_the_guides_example(project):
    """The manual's other examples run by default, but this one downloads a model."""
    (code,) = re.findall(r"```python3\n(.*?)```", (ROOT / "docs/guides/generate.md").read_text(), re.DOTALL)
    assert "Paris" in project.python("-c", code).stdout
