"""pipelines/minilm.py and pipelines/smollm.py: on tiny generated models, and under `slow` on the real ones."""

import json

import numpy as np
import pytest
from helpers import BUILD_STAGES, ROOT, ran
from llama_models import WORDS, llama_1b, save_tokenizer, tiny_llama
from onnx_models import bert, cosines, with_onnx_runtime


def command(name, **options):
    settings = (f"--set={key}={value}" for key, value in options.items())
    return "run", ROOT / "pipelines" / f"{name}.py", "--json", "--out=out", *settings


def run(project, name, **options):
    """The report, the outputs and what was printed."""
    done = project.ipuflow(*command(name, **options))
    report = json.loads(done.stdout)
    assert report["check"]["passed"]
    return report, dict(np.load(project.folder / "out/outputs.npz")), done.stderr


@pytest.mark.slow
def test_a_tiny_llama(project):
    model = tiny_llama(project.folder / "llama")
    prompt = " ".join(f"w{number}" for number in range(3, 22))
    _, outputs, printed = run(project, "smollm", model=model, prompt=prompt, tokens=13, context=32, tiles=4)
    assert len(outputs["tokens"]) == len(outputs["cycles"]) == 13
    assert len(set(outputs["tokens"])) > 6  # so the check cannot pass by a fixed point
    assert " ".join([prompt, *(f"w{token}" for token in outputs["tokens"])]) in printed
    refusal = project.ipuflow(*command("smollm", model=model, prompt="w1 w2", tokens=511), status=1).stderr
    assert "2 tokens and 511 new ones do not fit in a context of 512" in refusal


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {"tie_word_embeddings": True, "shards": 3, "num_key_value_heads": 4, "num_hidden_layers": 1},
        {"attention_bias": True, "mlp_bias": True, "outlier": 100_000, "num_key_value_heads": 1},
        {"hidden_size": 50, "intermediate_size": 70, "head_dim": 10, "rope_scaling": {"type": "linear", "factor": 4}},
    ],
)
def test_other_llamas(project, changes):
    model = tiny_llama(project.folder / "llama", **changes)
    assert len(run(project, "smollm", model=model, prompt="w9", tokens=44, context=45, tiles=7)[1]["tokens"]) == 44


@pytest.mark.parametrize("content", ["w1".encode("utf-16-le"), "caf\xe9".encode("cp1252")], ids=["utf-16", "cp1252"])
def test_sentences_that_are_not_utf8_are_refused(project, content):
    (project.folder / "lines.txt").write_bytes(content)
    assert "lines.txt is not UTF-8 text" in project.ipuflow(*command("minilm", file="lines.txt"), status=1).stderr


def test_a_tiny_encoder(project):
    path = bert(project.folder / "model.onnx", layers=1, words=WORDS)
    save_tokenizer(project.folder)
    (project.folder / "lines.txt").write_bytes(b"\xef\xbb\xbfw1 w2 w3\r\n\r\nw9 w8 w7 w6 w5\r\n")
    _, outputs, _ = run(project, "minilm", model=".", file="lines.txt", tokens=8, tiles=4)
    assert outputs["input_ids"][:, :5].tolist() == [[1, 2, 3, 0, 0], [9, 8, 7, 6, 5]]
    inputs = {name: outputs[name].astype(np.int64) for name in ("input_ids", "attention_mask", "token_type_ids")}
    totals = (with_onnx_runtime(path, inputs)["last_hidden_state"] * inputs["attention_mask"][..., None]).sum(axis=1)
    assert cosines(outputs["embeddings"], totals).min() > 0.9999
    np.testing.assert_allclose(np.linalg.norm(outputs["embeddings"], axis=1), 1, rtol=1e-5)


@pytest.mark.slow
def test_minilm(project):
    embeddings = run(project, "minilm")[1]["embeddings"]
    assert embeddings[0] @ embeddings[1] > embeddings[0] @ embeddings[2] + 0.3
    report, outputs, _ = run(project, "minilm", sentences="Tiles " + "exchange words, " * 41 + "then stop")
    assert outputs["attention_mask"].sum() == 128
    assert not ran(report["stages"]) & BUILD_STAGES


@pytest.mark.slow
def test_smollm(project):
    assert "The capital of France is Paris" in run(project, "smollm", tokens=6)[2]
    story = "Once upon a time, in a small village by the sea, there lived an old clockmaker who had never once been"
    report, outputs, _ = run(project, "smollm", prompt=story, tokens=12)
    assert len(outputs["tokens"]) == 12
    assert outputs["cycles"].max() <= 600_000
    assert not ran(report["stages"]) & BUILD_STAGES


@pytest.mark.slow
def test_a_smollm_that_takes_four_fifths_of_the_memory(project):
    _, outputs, printed = run(project, "smollm", model="HuggingFaceTB/SmolLM2-360M-Instruct", tokens=1)
    assert "The capital of France is" in printed
    assert outputs["cycles"].max() <= 1_350_000


@pytest.mark.slow
def test_a_billion_weights_in_int4_on_one_card(project):
    """The check has NumPy multiply the same quantised weights."""
    model = llama_1b(project.folder / "llama")
    _, outputs, _ = run(project, "smollm", model=model, weights="int4", prompt="w5", tokens=2)
    assert outputs["cycles"].max() <= 1_200_000
