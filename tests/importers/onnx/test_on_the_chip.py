"""Imported models as tile code, against ONNX Runtime."""

import json
import re

import ml_dtypes
import numpy as np
import pytest
from helpers import relative_rms
from onnx import TensorProto
from onnx_models import Builder, bert, bert_base, bert_inputs, cosines, resnet, with_onnx_runtime

import ipuflow as ipu
from ipuflow.importers.onnx.importing import import_model
from ipuflow.importers.onnx.reading import read_model
from ipuflow.importers.onnx.rules import RULES
from ipuflow.importers.onnx.running import ModelPipeline


def test_a_convolutional_classifier_from_the_command_line(project, rng):
    path = resnet(project.folder / "net.onnx")
    np.save(project.folder / "image.npy", image := rng.standard_normal((2, 3, 16, 16), np.float32))
    arguments = ("--set=tiles=4", "--dtype=float16", "--partials=float32", "--out=out", "--json")
    report = json.loads(project.ipuflow("run", "net.onnx", "image.npy", *arguments).stdout)
    assert report["check"]["passed"]
    outputs = np.load(project.folder / "out/outputs.npz")
    for name, expected in with_onnx_runtime(path, {"image": image}).items():
        assert relative_rms(outputs[name], expected) < 4e-3  # FP16, through eight layers


def test_inputs_are_all_given_or_all_random(project):
    b = Builder()
    ids, kinds = (b.input(name, [3], "int64") for name in ("ids", "kinds"))
    b.save(project.folder / "m.onnx", {"y": b.Add(b.Gather(b.normal(4), ids), b.Gather(b.normal(2), b.Squeeze(kinds)))})
    np.save(project.folder / "ids.npy", np.arange(3))
    arguments = ("run", "m.onnx", "--set=tiles=1")
    assert 'also needs a value for "kinds"' in project.ipuflow(*arguments, "--input=ids=ids.npy", status=1).stderr
    printed = project.ipuflow(*arguments).stdout
    assert '"ids", "kinds" got random values, from seed 0' in printed
    assert "matches NumPy" in printed


def test_a_model_is_cut_over_cards_and_saved(project, rng):
    b = Builder()
    hidden = b.Relu(b.MatMul(b.input("x", [3, 8]), b.normal(8, 8)))
    path = b.save(project.folder / "m.onnx", {"y": b.MatMul(hidden, b.normal(8, 4))})
    np.save(project.folder / "x.npy", x := rng.standard_normal((3, 8), np.float32))
    printed = project.ipuflow("run", "m.onnx", "x.npy", "--set=tiles=1", "--set=cards=2", "--out=out", "--json").stdout
    assert json.loads(printed)["check"]["passed"]
    assert set(ipu.Profile.read(project.folder / "out/profile.capnp").operations.card) == {0, 1}
    project.ipuflow("profile-export", "out/profile.capnp", "--table=activities", "--output=activities.csv")
    assert ",receive," in (project.folder / "activities.csv").read_text()
    project.ipuflow("run", "out/application.ipucards", "x.npy", "--out=again")
    y = np.load(project.folder / "again/outputs.npz")["y"]
    assert relative_rms(y, with_onnx_runtime(path, {"x": x})["y"]) < 1e-5


def test_the_flags_that_a_refusal_gives_run_the_part_before_it(project):
    b = Builder()
    written = b.ScatterElements(b.input("x", [3]), b.input("places", [2], "int64"), b.normal(2))
    b.save(project.folder / "m.onnx", {"y": b.Custom(written, b.input("more", [1]), domain="vendor")})
    arguments = ("run", "m.onnx", "--set=tiles=1")
    flags = re.search(r"--stop-at \S+(?=,)", project.ipuflow(*arguments, status=1).stderr)[0].split()
    report = json.loads(project.ipuflow(*arguments, *flags, "--out=out", "--json").stdout)
    assert report["check"]["passed"]
    assert list(np.load(project.folder / "out/outputs.npz")) == [written]


def checked(path, arrays, dtype=None):
    """The check of `ipuflow run`."""
    model = read_model(path)
    return ModelPipeline(model, import_model(model, {}, dtype, "float32"), arrays, tiles=1).run().check


def test_the_check_finds_a_misreading_of_the_model(tmp_path, monkeypatch):
    b = Builder()
    path = b.save(tmp_path / "m.onnx", {"y": b.Abs(b.input("x", [3]))})
    arrays = {"x": np.float32([1, -2, 3])}
    assert checked(path, arrays).passed
    monkeypatch.setitem(RULES, "Abs", RULES["Relu"])
    check = checked(path, arrays)
    assert check.passed is False
    assert "ONNX Runtime reads the model otherwise" in check.reason


def test_the_check_finds_an_output_that_float16_has_spoiled(tmp_path):
    b = Builder()
    path = b.save(tmp_path / "m.onnx", {"y": b.MatMul(b.input("x", [1, 2]), np.float32([[1, 2], [-1, -2]]))})
    arrays = {"x": np.float32([[1.0001, 1]])}
    assert checked(path, arrays).passed
    assert "differs from ONNX Runtime's" in checked(path, arrays, "float16").reason


def test_a_model_that_onnx_runtime_cannot_run_is_not_said_to_match(tmp_path):
    b = Builder()
    path = b.save(tmp_path / "m.onnx", {"y": b.Neg(b.input("x", [2], ml_dtypes.bfloat16))})
    check = checked(path, {"x": np.ones(2, ml_dtypes.bfloat16)})
    assert check.passed is None
    assert "ONNX Runtime cannot run this model" in check.reason


@pytest.mark.parametrize(
    ("build", "x", "wrong"),
    [
        (lambda b, x: b.Mul(x, x), np.int64([46340, 3]), np.int64([46341, 3])),
        (lambda b, x: b.ReduceSum(x), np.int64([2**30, 2**30 - 1]), np.int64([2**30, 2**30])),
        (lambda b, x: b.ReduceL2(x), np.int32([46340, 3]), np.int32([65536, 3])),
        (lambda b, x: b.Div(x, -1), np.int64([1 - 2**31]), np.int64([-(2**31)])),
        (lambda b, x: b.Cast(x, to=TensorProto.INT64), np.float32([2e9, -2e9]), np.float32([3e9, 0])),
        (lambda b, x: b.Sub(x, np.uint32([1, 1])), np.uint32([1, 2]), np.uint32([0, 2])),
        (lambda b, x: b.GatherElements(b.normal(2, 3), x, axis=1), np.int64([[-3], [2]]), np.int64([[3], [0]])),
        (lambda b, x: b.GatherND(b.normal(2, 3), x), np.int64([-2, 2]), np.int64([1, -4])),
        (lambda b, x: b.Pow(np.int64([4097, 2]), x), np.float32([2, 3]), np.float32([2, 0.5])),
    ],
)
def test_a_result_that_cannot_be_right_is_an_error_that_names_its_node(tmp_path, build, x, wrong):
    b = Builder()
    path = b.save(tmp_path / "m.onnx", {"y": build(b, b.input("x", x.shape, x.dtype))})
    graph = ipu.from_onnx(path)
    y = ipu.Pipeline(graph, {"x": x}, tiles=1).run(check=False).outputs["y"]
    np.testing.assert_array_equal(y, with_onnx_runtime(path, {"x": x})["y"])
    with pytest.raises(ipu.Error, match=f"m.onnx:{b.nodes[-1].name}"):
        ipu.Pipeline(graph, {"x": wrong}, tiles=1).run(check=False)


@pytest.mark.slow
def test_mistakes_on_the_command_line(project, rng):
    bert(project.folder / "bert.onnx", layers=1)
    arguments = ("run", "bert.onnx", "--set=tiles=4", "--shape", "input_ids=1,8")
    assert json.loads(project.ipuflow(*arguments, "--json").stdout)["check"]["passed"]
    np.savez(project.folder / "wide.npz", **bert_inputs(rng, [8], 8) | {"input_ids": np.full((1, 8), 2**40)})
    np.save(project.folder / "other.npy", np.zeros(1))
    for mistake, message in (
        (arguments[:3], "--shape input_ids=1,1"),
        ((*arguments, "--shape=input_ids=a"), "--shape takes NAME=SIZES"),
        ((*arguments, "--set=seed=-1"), "must be a whole number"),
        ((*arguments, "--input=other=other.npy"), 'has no input "other"'),
        ((*arguments, "--partials=int8"), 'partials must be "float16" or "float32"'),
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
    result = ipu.Pipeline(ipu.from_onnx(path, {"input_ids": inputs["input_ids"].shape}, "float16"), inputs, **how).run()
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
