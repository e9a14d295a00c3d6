"""A language model as a graph. The weights and the KV cache stay on the chip, and the layers are one loop."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ipuflow import ops
from ipuflow.graph.graph import Graph
from ipuflow.graph.tensor import Tensor
from ipuflow.llm.config import Config
from ipuflow.llm.parameters import Weight, layer_weights, outer_weights
from ipuflow.ops.layers.packed import packed_matmul, packed_rows
from ipuflow.target.packing import Packing


class DecoderOptions(NamedTuple):
    weights: str  # their format
    context: int  # tokens in the KV cache
    block: int  # tokens of the prompt in one call
    prompt_logits: bool = False  # whether those calls give logits too


class _Matrix(NamedTuple):
    """Weights with a row for each output, packed or not."""

    tensor: Tensor
    packing: Packing | None

    def times(self, x: Tensor) -> Tensor:
        halves = x.astype("float16")
        if self.packing:
            return packed_matmul(halves, self.tensor, self.packing, "float32")
        return ops.matmul(halves, self.tensor, transpose_b=True, dtype="float32")

    def rows(self, tokens: Tensor) -> Tensor:
        return packed_rows(self.tensor, self.packing, tokens) if self.packing else ops.take(self.tensor, tokens, 0)


def decoder_graph(config: Config, options: DecoderOptions, value_of: Callable[[Weight], Any]) -> Graph:
    """The entry "run" takes a `token` and its `position`, and gives the `logits` and the likeliest `next` token.

    The entry "prefill" fills the cache from a `block` of tokens that begins at `start`, if blocks are of any use.
    """
    decoder = _Decoder(config, options, value_of)
    g = decoder.g
    token = g.input("token", (1,), "int32")
    logits = decoder.logits(decoder.through_layers(token, g.input("position", (), "int32")))
    g.output("next", ops.argmax(logits, -1))
    g.output("logits", logits)
    if options.block == 1 and not options.prompt_logits:
        return g
    with g.entry("prefill"):
        tokens = g.input("block", (options.block,), "int32")
        x = decoder.through_layers(tokens, g.input("start", (), "int32"))
        if options.prompt_logits:
            g.output("block_logits", decoder.logits(x))
    return g


class _Decoder:
    """The parameters and states, which the entry points share."""

    def __init__(self, config: Config, options: DecoderOptions, value_of: Callable[[Weight], Any]) -> None:
        self.config = config
        self.g = g = Graph()
        layers = [layer_weights(config, options.weights, number) for number in range(config.layers)]
        self.packings = {name: weight.packing for name, weight in layers[0].items()}
        self.layers = {
            name: [g.parameter(f"{name}.{number}", value_of(layer[name])) for number, layer in enumerate(layers)]
            for name in self.packings
        }
        outer = {
            name: _Matrix(g.parameter(name, value_of(weight)), weight.packing)
            for name, weight in outer_weights(config, options.weights).items()
        }
        self.embedding = outer["embedding"]
        self.head = outer.get("head", self.embedding)
        self.final_norm = outer["norm"].tensor
        self.frequencies = g.parameter("frequencies", config.rotary.frequencies.astype(np.float32))
        shape = (config.layers, config.key_heads, options.context, config.head_width)
        self.caches = [g.state(name, shape, "float16") for name in ("keys", "values")]

    def logits(self, x: Tensor) -> Tensor:
        with self.g.scope("head"):
            return self.head.times(ops.rms_norm(x, self.final_norm, self.config.eps))

    def through_layers(self, tokens: Tensor, position: Tensor) -> Tensor:
        """The residual stream is FP32: in SmolLM2 it reaches 30,000, where FP16 counts in steps of 16."""
        g = self.g
        with g.scope("embedding"):
            embedded = self.embedding.rows(tokens)
        place = self._place(position, tokens.size)

        def layer(x: Tensor, number: Tensor, keys: Tensor, values: Tensor, *own: Tensor) -> list[Tensor]:
            weights = _Layer(self.config, dict(zip(self.layers, own, strict=True)), self.packings)
            with g.scope("attention"):
                mixed, keys, values = weights.attention(x, place, number, keys, values)
                x = x + mixed
            with g.scope("mlp"):
                x = x + weights.mlp(x)
            return [x, number + 1, keys, values]

        carried = [embedded.astype("float32"), ops.zeros(g, (), "int32"), *self.caches]
        x, _, *updated = g.repeat(self.config.layers, layer, carried, iterated=list(self.layers.values()))
        for cache, value in zip(self.caches, updated, strict=True):
            g.update(cache, value)
        return x

    def _place(self, first: Tensor, count: int) -> "_Positions":
        positions = (first + ops.arange(self.g, count))[:, None]
        angles = positions.astype("float32") * self.frequencies
        cos = ops.cos(angles)
        sin = ops.sin(angles)
        if (gain := self.config.rotary.gain) != 1:
            cos = cos * gain
            sin = sin * gain
        context = self.caches[0].shape[2]
        return _Positions(first, cos, sin, ops.arange(self.g, context) <= positions)


class _Positions(NamedTuple):
    """What every layer needs to know of where a call's tokens stand."""

    first: Tensor
    cos: Tensor
    sin: Tensor
    visible: Tensor  # by token and place in the cache


class _Layer(NamedTuple):
    config: Config
    tensors: dict[str, Tensor]
    packings: dict[str, Packing | None]

    def attention(
        self, x: Tensor, positions: _Positions, number: Tensor, keys: Tensor, values: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Its result, and the caches of all the layers with the new tokens in them."""
        config = self.config
        tokens = x.shape[0]

        def by_head(x: Tensor) -> Tensor:
            return x.reshape(tokens, -1, config.head_width).transpose(1, 0, 2)

        def remembered(cache: Tensor, new: Tensor) -> tuple[Tensor, Tensor]:
            """This layer's part of a cache with the new tokens in it, and the whole cache."""
            part = ops.dynamic_update(ops.dynamic_slice(cache, number, 1), new[None], positions.first, axis=2)
            return part[0], ops.dynamic_update(cache, part, number)

        qkv = self._dense("qkv", self._normed("attention_norm", x))
        queries_and_keys = by_head(qkv)[: -config.key_heads]
        if config.norms_heads:
            counts = {"query_norm.weight": config.heads, "key_norm.weight": config.key_heads}
            scales = [ops.broadcast_to(self.tensors[name], (counts[name], 1, config.head_width)) for name in counts]
            queries_and_keys = ops.rms_norm(queries_and_keys, eps=config.eps) * ops.concatenate(scales)
        turned = ops.rotary_embedding(queries_and_keys, positions.cos, positions.sin).astype("float16")
        k, keys = remembered(keys, turned[config.heads :])
        v, values = remembered(values, by_head(qkv.astype("float16"))[-config.key_heads :])
        mixed = ops.attention(turned[: config.heads], k, v, mask=positions.visible)
        return self._dense("out", mixed.transpose(1, 0, 2).reshape(tokens, -1)), keys, values

    def mlp(self, x: Tensor) -> Tensor:
        hidden = self.config.hidden
        gate_up = self._dense("gate_up", self._normed("mlp_norm", x))
        return self._dense("down", ops.silu(gate_up[:, :hidden]) * gate_up[:, hidden:])

    def _normed(self, name: str, x: Tensor) -> Tensor:
        return ops.rms_norm(x, self.tensors[f"{name}.weight"], self.config.eps)

    def _dense(self, name: str, x: Tensor) -> Tensor:
        y = _Matrix(self.tensors[f"{name}.weight"], self.packings[f"{name}.weight"]).times(x)
        return y + self.tensors[f"{name}.bias"] if f"{name}.bias" in self.tensors else y
