"""Imported models as tile code, against ONNX Runtime."""

import json

import numpy as np
import pytest
from helpers import relative_rms
from onnx_models import bert, bert_base, bert_inputs, cosines, resnet, with_onnx_runtime

import ipuflow as ipu


def test_a_convolutional_classifier_from_the_command_line(project, rng):
    path = resnet(project.folder / "net.onnx")
    np.save(project.folder / "image.npy", image := rng.standard_normal((2, 3, 16, 16), np.float32))
    report = json.loads(project.ipuflow("run", "net.onnx", "image.npy", "--set=tiles=4", "--out=out", "--json").stdout)
    assert report["check"]["passed"]
    outputs = np.load(project.folder / "out/outputs.npz")
    for name, expected in with_onnx_runtime(path, {"image": image}).items():
        assert relative_rms(outputs[name], expected) < 4e-3  # FP16, through eight layers


@pytest.mark.slow
def test_random_inputs_and_mistakes_on_the_command_line(project):
    bert(project.folder / "bert.onnx", layers=1)
    arguments = ("run", "bert.onnx", "--set=tiles=4", "--shape", "input_ids=1,8")
    assert json.loads(project.ipuflow(*arguments, "--dtype=float32", "--json").stdout)["check"]["passed"]
    np.savez(project.folder / "wide.npz", input_ids=np.full((1, 8), 2**40))
    for mistake, message in (
        (arguments[:3], "--shape input_ids=1,1"),
        ((*arguments, "--shape=input_ids=a"), "--shape takes NAME=SIZES"),
        ((*arguments, "--set=seed=-1"), "must be a whole number"),
        ((*arguments, "--input=other=wide.npz"), 'has no input "other"'),
        ((*arguments, "--input=wide.npz"), 'bert.onnx: input "input_ids" runs from'),
    ):
        assert message in project.ipuflow(*mistake, status=1).stderr


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 4e-3), ("float32", 1e-5)])
def test_a_classifier_whose_blocks_are_a_loop(tmp_path, rng, dtype, tolerance):
    path = resnet(tmp_path / "net.onnx", width=16, blocks=4, size=32)
    inputs = {"image": rng.standard_normal((1, 3, 32, 32), np.float32)}
    pipeline = ipu.Pipeline(ipu.from_onnx(path, {"image": (1, 3, 32, 32)}, dtype), inputs, tiles=32)
    assert "repeat 4 times" in repr(pipeline.plan.compute())
    assert relative_rms(pipeline.run().outputs["logits"], with_onnx_runtime(path, inputs)["logits"]) < tolerance


def agreement(path, inputs, **how):
    result = ipu.Pipeline(ipu.from_onnx(path, {"input_ids": inputs["input_ids"].shape}), inputs, **how).run()
    assert result.check.passed, result.check.reason
    expected = with_onnx_runtime(path, inputs)["last_hidden_state"]
    return cosines(result.outputs["last_hidden_state"], expected).min(), result


def test_bert_layers_share_their_code(tmp_path, rng):
    least, result = agreement(bert(tmp_path / "bert.onnx", layers=3), bert_inputs(rng, [11, 5], 11), tiles=4)
    assert least > 0.9999
    products = result.profile.steps[result.profile.steps.operation.str.startswith("matmul")]
    assert products.operation.nunique() == 4
    assert products.source.str.startswith("bert.onnx:/MatMul").all()


@pytest.mark.slow
def test_bert_base_at_128_tokens(tmp_path, rng):
    assert agreement(bert_base(tmp_path / "bert.onnx"), bert_inputs(rng, [100], 128, words=30522))[0] > 0.999
