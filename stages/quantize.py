"""`quantize`, and the stages that measure a graph's layers and convert their weights."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ipuflow.base.arguments import whole_number
from ipuflow.base.arrays import AnyArray
from ipuflow.base.callers import user_line
from ipuflow.cache.artifacts import Artifact, Given, Live, array_artifact, can_be_hashed, stage
from ipuflow.cache.executor import executor_for
from ipuflow.graph.graph import Graph
from ipuflow.ir.errors import described, graph_error
from ipuflow.ir.evaluate import FirstCall, NoReferenceError, References, ReferenceValue
from ipuflow.ir.nodes import Computation
from ipuflow.ir.primitives.host import INPUT, PARAMETER
from ipuflow.ir.traced import TracedGraph
from ipuflow.ops.arguments import check_choice
from ipuflow.passes.images.batch_norms import fold_batch_norms, foldings
from ipuflow.passes.inline import inline_calls
from ipuflow.passes.quantize.biases import CorrectedBias
from ipuflow.passes.quantize.calibration import Calibration, Observations
from ipuflow.passes.quantize.centring import with_centring
from ipuflow.passes.quantize.fixed import fixed_nodes, without_skipped
from ipuflow.passes.quantize.layers import FloatLayer, Scheme, find_layers
from ipuflow.passes.quantize.measuring import Measurement, measure
from ipuflow.passes.quantize.parameters import NewParameter
from ipuflow.passes.quantize.rewriting import quantize_layers, vectors_needed
from ipuflow.passes.quantize.weights import QuantizedWeights
from ipuflow.session.narrowing import narrowed
from ipuflow.stages.run.prepare import prepared
from ipuflow.target import packing
from ipuflow.target.dtypes import DataError, check_names, checked_array

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = ["operation", "scope", "parameter", "weights", "activations", "error", "left_because"]

Call = tuple[str, Mapping[str, Any]]  # an entry point, and its inputs


class QuantizedGraph(Graph):
    """What `quantize` gives: a graph, with a table of what was done to each layer."""

    _rows: list[tuple[Any, ...]]

    @cached_property
    def errors(self) -> pd.DataFrame:
        """A row for each layer, with its `operation`, `scope` and `parameter`, and the formats that its `weights` and
        `activations` now have.

        `error` is the relative RMS error that quantising gives the layer's result on the calibration inputs, or that of
        its weights if there are none. `left_because` says why a layer was not quantised, and is otherwise empty.
        """
        import pandas as pd

        return pd.DataFrame(self._rows, columns=_COLUMNS).astype({"error": float})


def quantize(
    graph: Graph,
    weights: str,
    activations: str | None = None,
    *,
    calibration: Iterable[Mapping[str, AnyArray | Artifact]] | None = None,
    group: int = 32,
    skip: Iterable[str] = (),
) -> QuantizedGraph:
    """A new graph with the same inputs and outputs, whose layers use 8 or 4 bits.

    `weights` is "float8", "int8" or "int4", with a scale for every `group` of them. With `activations="float8"`, the
    products are in FP8: FP8 weights then have one scale for each output, and the others are converted to FP8 before
    each use. That needs `calibration`, a list of dicts of typical inputs. `skip` names parameters to leave as they are.

    A layer that would lose too much is left as it is. The result's `errors` is a dataframe of every layer's error.
    """
    if not isinstance(graph, Graph):
        raise graph_error(f"quantize needs a Graph, not {described(graph)}; import a model with ipu.from_torch first")
    scheme = _checked_scheme(weights, activations, group)
    traced = graph.traced()
    skipped = _checked_skip(skip, traced)
    calls = _checked_calls(calibration, traced.computation, is_needed=activations is not None)

    # Batch norms are folded first, since the scales of filters depend on them.
    folded = foldings(traced.computation)
    given = {name: array_artifact(name, value) for name, value in traced.parameters.items()}
    parameters = prepared(given, folded)
    skipped |= {folding.folded_filters for folding in folded if not skipped.isdisjoint(folding.replaced)}
    computation = inline_calls(fold_batch_norms(traced.computation))

    fixed = fixed_nodes(computation)
    layers = with_centring(computation.nodes, find_layers(computation, fixed, scheme, skipped), scheme)
    adjustable = without_skipped(fixed, skipped)
    candidates = [layer for layer in layers if not layer.obstacle]
    references = traced.references if can_be_hashed(traced.references) else Live(traced.references, "references")
    names = sorted(vectors_needed(computation, candidates, fixed))
    calibrated = calibrate(Given(computation, "the graph"), candidates, scheme, parameters, calls, references)
    try:
        found, *vectors = executor_for(None).values([calibrated, *(parameters[name] for name in names)])
    except DataError as error:
        raise DataError(f"{user_line()}: {error}") from None
    measurements = dict(zip(candidates, found, strict=True))
    chosen = {layer: measurement for layer, measurement in measurements.items() if not measurement.obstacle}
    quantized = quantize_layers(computation, chosen, adjustable, scheme, dict(zip(names, vectors, strict=True)))

    values = {**parameters, **traced.parameters, **_new_values(quantized.parameters, parameters)}
    kept = {name: values[name] for name in quantized.computation.named(PARAMETER)}
    notes = replace(traced.notes, state_dict=None, unrounded={})  # its weights are no longer an imported module's
    result = QuantizedGraph.from_traced(
        replace(traced, computation=quantized.computation, parameters=kept, notes=notes)
    )
    assert isinstance(result, QuantizedGraph)
    own_names = {folding.folded_filters: folding.filters for folding in folded}
    measured = replace(traced, computation=computation)
    result._rows = [_row(measured, layer, measurements.get(layer), scheme, own_names) for layer in layers]
    return result


@stage
def calibrate(
    computation: Computation,
    layers: Sequence[FloatLayer],
    scheme: Scheme,
    parameters: Mapping[str, AnyArray],
    calls: Sequence[Call],
    references: References,
) -> list[Measurement]:
    seen: Observations = {}
    states: dict[str, ReferenceValue] = {}
    for number, (entry, inputs) in enumerate(calls if layers else ()):
        for name, node in computation.named_in(entry, INPUT).items():
            checked_array(f'input "{name}" of calibration[{number}]', inputs[name], node.shape, node.dtype)
        try:
            Calibration(FirstCall(computation, {**parameters, **inputs}, entry, references), layers, seen, states)
        except NoReferenceError as error:
            raise DataError(f"the graph cannot be calibrated, since {error}; quantise only its weights") from None
        except IndexError as error:
            raise DataError(f"with calibration[{number}], {error}; give inputs that the graph can run on") from None
    with np.errstate(all="ignore"):
        return [measure(computation, layer, scheme, parameters, seen) for layer in layers]


@stage
def quantize_weights(how: QuantizedWeights, parameters: Mapping[str, AnyArray]) -> AnyArray:
    return how.value(parameters)


@stage
def correct_bias(how: CorrectedBias, parameters: Mapping[str, AnyArray], quantized: AnyArray) -> AnyArray:
    return how.value(parameters, quantized)


def _new_values(new: Mapping[str, NewParameter], old: Mapping[str, Artifact]) -> dict[str, Any]:
    def read_by(weights: QuantizedWeights) -> dict[str, Artifact]:
        return {name: old[name] for name in weights.recipe.named(PARAMETER)}

    values: dict[str, Any] = {}
    for name, value in new.items():
        if isinstance(value, QuantizedWeights):
            values[name] = quantize_weights(value, read_by(value))
        elif isinstance(value, CorrectedBias):
            values[name] = correct_bias(value, read_by(value.weights), values[value.weights_name])
        else:
            values[name] = value
    return values


def _row(
    traced: TracedGraph,
    layer: FloatLayer,
    measurement: Measurement | None,
    scheme: Scheme,
    own_names: Mapping[str, str],
) -> tuple[Any, ...]:
    nodes = traced.computation.nodes
    node = nodes[layer.index]
    obstacle = measurement.obstacle if measurement else layer.obstacle
    weights, activations = (
        "" if at is None else nodes[node.inputs[at]].dtype for at in (layer.weights, layer.activations)
    )
    if not obstacle:
        weights = weights and scheme.weights
        activations = activations and ("float8" if scheme.multiplies_float8(node) else "float16")
    names = ", ".join(own_names.get(name, name) for name in layer.parameters)
    error = measurement.error if measurement else np.nan
    return node.operation, traced.node_labels[layer.index].scope, names, weights, activations, error, obstacle


def _checked_scheme(weights: Any, activations: Any, group: Any) -> Scheme:
    check_choice("quantize", "weights", weights, *packing.BITS)
    if activations is not None and not (isinstance(activations, str) and activations == "float8"):
        raise graph_error(f'quantize takes activations="float8" or None, not {activations!r:.40}')
    size = whole_number("quantize: group", group, least=1, error=graph_error)
    if problem := packing.Packing(weights, 1, 1, size).problem():
        raise graph_error(f"quantize: {problem}")
    return Scheme(weights, activations, size)


def _checked_skip(skip: Any, traced: TracedGraph) -> set[str]:
    if not isinstance(skip, Iterable):
        raise graph_error(f"quantize: skip is a list of the names of parameters, not {described(skip)}")
    names = [skip] if isinstance(skip, str) else list(skip)
    for name in names:
        if not isinstance(name, str):
            raise graph_error(f"quantize: skip holds the names of parameters, not {described(name)}")
        if name not in traced.parameters:
            close = difflib.get_close_matches(name, traced.parameters, n=1)
            fix = f'did you mean "{close[0]}"?' if close else "graph.parameters has their names"
            raise graph_error(f'quantize cannot skip "{name}", which is not a parameter of the graph; {fix}')
    return set(names)


def _checked_calls(calibration: Any, computation: Computation, is_needed: bool) -> list[Call]:
    form = 'a list of dicts of typical inputs, as in calibration=[{"x": array}]'
    if isinstance(calibration, Mapping | str | np.ndarray) or not isinstance(calibration, Iterable | None):
        raise graph_error(f"quantize: calibration is {form}, not {described(calibration)}")
    samples = [] if calibration is None else list(calibration)
    if is_needed and not samples:
        if computation.named(INPUT):
            raise graph_error(f"quantize needs to know how large the activations are; give it {form}")
        samples = [{}]
    try:
        return [_checked_call(f"calibration[{number}]", sample, computation) for number, sample in enumerate(samples)]
    except DataError as error:
        raise DataError(f"{user_line()}: {error}") from None


def _checked_call(what: str, sample: object, computation: Computation) -> Call:
    """The names of its inputs say which entry point a sample is for."""
    if not isinstance(sample, Mapping):
        raise DataError(f'{what} must be a dict of inputs, such as {{"x": array}}, not a {type(sample).__name__}')
    entry = min(computation.entries, key=lambda name: len(computation.named_in(name, INPUT).keys() ^ sample.keys()))
    declared = computation.named_in(entry, INPUT)
    try:
        check_names("input", sample, declared)
    except DataError as error:
        raise DataError(f"in {what}, {error}") from None
    inputs = {}
    for name, node in declared.items():
        value = sample[name]
        if isinstance(value, Artifact):
            inputs[name] = value._as_array()
        else:
            label = f'input "{name}" of {what}'
            array = checked_array(
                label, narrowed(label, value, node.options.accepts, node.dtype), node.shape, node.dtype
            )
            inputs[name] = Given(np.array(array), label)
    return entry, inputs
