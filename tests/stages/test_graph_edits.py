"""Random edits of graphs. After each, the cached build must equal a cold one, and must have redone just enough."""

import tempfile
from dataclasses import dataclass, replace

import numpy as np
import pytest
from helpers import normal, ran, seeds
from random_graphs import RandomGraph

import ipuflow as ipu
from ipuflow import ops

TILES = 12
ROWS = 24
WIDTHS = [16, 24, 40, 48, 53, 64, 80]
ACTIVATIONS = [ops.relu, ops.tanh, ops.gelu, ops.sigmoid]
EXTRAS = [
    lambda g, h: ops.softmax(h),
    lambda g, h: h - ops.mean(h, axis=0, keepdims=True),
    lambda g, h: h[::-1],
    lambda g, h: ops.pad(h, ((0, 0), (1, 2)))[:, 3:],
    lambda g, h: g.repeat(2, lambda carried: [ops.tanh(carried) + h], [h])[0],
]
COMPILING = {"decide", "lower", "kernels", "place", "exchange", "resolve", "codegen", "link"}


@dataclass(frozen=True)
class Layer:
    width: int
    activation: int = 0
    scale: float = 0.5
    extras: tuple[int, ...] = ()


@dataclass(frozen=True)
class Model:
    layers: tuple[Layer, ...]
    slope: float = 0.5  # in the user's kernel
    names: tuple[str, ...] = ("x", "w", "y", "layer")  # of the input, the weights, the output and the scopes
    seed: int = 0

    def pipeline(self):
        rng = np.random.default_rng(self.seed)
        input_name, weights_name, output_name, scope = self.names
        g = ipu.Graph()
        h = g.input(input_name, (ROWS, 32), "float16")
        for number, layer in enumerate(self.layers):
            with g.scope(f"{scope}{number}"):
                weights = g.parameter(f"{weights_name}{number}", normal(rng, (h.shape[1], layer.width), scale=0.25))
                h = ACTIVATIONS[layer.activation](h @ weights) * layer.scale
                for extra in layer.extras:
                    h = EXTRAS[extra](g, h)
        kernel = ipu.kernel(f"def first(y: InOut[float16]):\n    y[0] = {self.slope} * y[0]\n")
        factors = np.float16([self.slope] + [1] * (h.shape[1] - 1))
        g.output(output_name, ipu.tiles.map(kernel, h, reference=lambda y: y * factors))
        return ipu.Pipeline(g, {input_name: normal(rng, (ROWS, 32))}, tiles=TILES)


def with_layer_changed(model, rng, change):
    layers = list(model.layers)
    chosen = rng.integers(len(layers))
    layers[chosen] = change(layers[chosen])
    return replace(model, layers=tuple(layers))


def other_than(present, choices, rng):
    return int(rng.choice([choice for choice in choices if choice != present]))


def new_values(model, rng):
    return replace(model, seed=model.seed + 1)


def rename(model, rng):
    names = list(model.names)
    names[rng.integers(len(names) - 1)] += "'"
    return replace(model, names=tuple(names))


def rename_scopes(model, rng):
    return replace(model, names=(*model.names[:-1], model.names[-1] + "_"))


def edit_kernel(model, rng):
    return replace(model, slope=model.slope + 0.125)


def change_activation(model, rng):
    choices = range(len(ACTIVATIONS))
    return with_layer_changed(model, rng, lambda old: replace(old, activation=other_than(old.activation, choices, rng)))


def change_constant(model, rng):
    return with_layer_changed(model, rng, lambda old: replace(old, scale=old.scale + 0.0625))


def change_width(model, rng):
    return with_layer_changed(model, rng, lambda old: replace(old, width=other_than(old.width, WIDTHS, rng)))


def add_operator(model, rng):
    return with_layer_changed(model, rng, lambda old: replace(old, extras=(*old.extras, rng.integers(len(EXTRAS)))))


def add_layer(model, rng):
    layers = list(model.layers)
    layers.insert(rng.integers(len(layers)), Layer(int(rng.choice(WIDTHS))))
    return replace(model, layers=tuple(layers))


# The stages that each edit must not run.
MUST_HIT = {
    new_values: COMPILING | {"package"},
    rename_scopes: COMPILING | {"package"},
    rename: COMPILING,
    edit_kernel: {"decide", "lower", "place", "exchange", "resolve", "codegen"},
}
# These must change the bytes that the tiles are sent.
MUST_MISS = [edit_kernel, change_activation, change_constant, change_width, add_operator, add_layer]
EDITS = list(dict.fromkeys([*MUST_HIT, *MUST_MISS]))


def cold_package(pipeline):
    with tempfile.TemporaryDirectory() as empty:
        return pipeline.package.compute(empty)


def items_made(result, noun):
    return sum(stage["items"][noun]["ran"] for stage in result.stages if noun in stage["items"])


def code_of(pipeline, cache):
    return [image.segments for image in pipeline.images.compute(cache)]


@pytest.mark.parallel
@pytest.mark.parametrize("seed", seeds(1, 5))
def test_after_each_random_edit_the_build_equals_a_cold_one(tmp_path, seed):
    rng = np.random.default_rng(seed)
    first = model = Model(tuple(Layer(int(width)) for width in rng.permutation(WIDTHS)[:3]))
    pipeline = model.pipeline()
    pipeline.run(tmp_path)
    for edit in rng.permutation(EDITS):
        code_before = code_of(pipeline, tmp_path)
        model = edit(model, rng)
        pipeline = model.pipeline()
        result = pipeline.run(tmp_path)
        assert result.check.passed, edit.__name__
        assert ran(result.stages).isdisjoint(MUST_HIT.get(edit, ())), edit.__name__
        assert (code_of(pipeline, tmp_path) != code_before) == (edit in MUST_MISS), edit.__name__
        assert pipeline.package.compute(tmp_path) == cold_package(pipeline), edit.__name__
    assert not ran(first.pipeline().run(tmp_path).stages)


@pytest.mark.parametrize("seed", seeds(1, 24))
def test_a_random_graph_that_grew_step_by_step_builds_as_a_cold_one(tmp_path, seed):
    """These have every kind of operator. The chains of one seed start alike, so each build finds items of the last."""
    for length in range(1, 5):
        graph = RandomGraph(np.random.default_rng(seed), length).graph
        pipeline = ipu.Pipeline(graph, tiles=TILES)
        package = pipeline.package.compute(tmp_path)
    assert package == cold_package(pipeline)


def test_an_edit_to_one_layer_plans_and_lowers_only_that_layer(tmp_path):
    model = Model(tuple(map(Layer, WIDTHS)))
    cold = model.pipeline().run(tmp_path, check=False)
    assert items_made(cold, "products") == len(WIDTHS)

    def after(layer):
        edited = replace(model, layers=(*model.layers[:3], layer, *model.layers[4:]))
        return edited.pipeline().run(tmp_path, check=False)

    activation = after(replace(model.layers[3], activation=1))
    assert [items_made(activation, noun) for noun in ("products", "groups", "kernels")] == [0, 1, 1]
    width = after(replace(model.layers[3], width=44))
    assert 2 <= items_made(width, "products") <= 3
    assert 0 < items_made(width, "groups") < items_made(cold, "groups") / 2


def test_a_renamed_build_shows_the_new_names_everywhere(tmp_path):
    def pipeline(x, left, right, y):
        g = ipu.Graph()
        h = g.input(x, (8, 32), "float16")
        weights = [g.parameter(name, np.eye(32, dtype=np.float16)) for name in (left, right)]
        g.output(y, (h @ weights[0] + h @ weights[1]).T + h.T)
        return ipu.Pipeline(g, {x: np.ones((8, 32), np.float16)}, tiles=4)

    pipeline("x", "a", "b", "y").run(tmp_path)
    renamed = pipeline("pixels", "left", "right", "logits")
    result = renamed.run(tmp_path)
    assert ran(result.stages).isdisjoint(COMPILING)
    assert (result.outputs["logits"] == 3).all()
    assert 'receive "left+right"' in repr(renamed.plan.compute(tmp_path))
    assert "logits" in [node.name for node in renamed.optimized.compute(tmp_path).nodes]
    assert any('input "pixels"' in cause for cause in result.profile.steps.cause)
    assert "left+right" in set(result.profile.memory.name)
