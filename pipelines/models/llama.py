"""A Llama as a graph. The weights and the KV cache stay on the chip, and the layers are one loop."""

import numpy as np

import ipuflow as ipu
from ipuflow import ops

from .checkpoint import EMBEDDING, HEAD, rotary_frequencies

# Products that read the same values are done as one.
_JOINED = {
    "qkv": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "out": ("self_attn.o_proj",),
    "gate_up": ("mlp.gate_proj", "mlp.up_proj"),
    "down": ("mlp.down_proj",),
    "attention_norm": ("input_layernorm",),
    "mlp_norm": ("post_attention_layernorm",),
}


def llama_graph(config, weights, context, block):
    """The entry "run" takes a `token` and its `position`, and gives the likeliest `next` token. "prefill" only fills
    the cache, from `block` tokens at once that begin at `start`."""
    g = ipu.Graph()

    def parameter(name, *parts):
        joined = np.concatenate([weights[part] for part in parts])
        try:
            with np.errstate(over="raise"):
                return g.parameter(name, joined.astype(np.float32 if ".bias" in name else np.float16))
        except FloatingPointError:
            raise ipu.Error(f"{' or '.join(parts)} has a value beyond FP16's 65,504; use another model") from None

    layers = {
        f"{name}.{kind}": [
            parameter(f"{name}.{kind}.{layer}", *(f"model.layers.{layer}.{part}.{kind}" for part in parts))
            for layer in range(config.layers)
        ]
        for name, parts in _JOINED.items()
        for kind in ("weight", "bias")
        if f"model.layers.0.{parts[0]}.{kind}" in weights
    }
    embedding = parameter("embedding", EMBEDDING)
    head = parameter("head", HEAD) if HEAD in weights else embedding
    frequencies = g.parameter("frequencies", rotary_frequencies(config).astype(np.float32))
    shape = (config.layers, config.key_heads, context, config.head_width)
    caches = [g.state(name, shape, "float16") for name in ("keys", "values")]

    token = g.input("token", (1,), "int32")
    position = g.input("position", (), "int32")
    x = _through_layers(g, config, layers, caches, frequencies, ops.take(embedding, token, 0), position)
    x = ops.rms_norm(x, parameter("norm", "model.norm.weight"), config.eps).astype("float16")
    g.output("next", ops.argmax(ops.matmul(x, head, transpose_b=True, dtype="float32"), -1))
    with g.entry("prefill"):
        tokens = g.input("block", (block,), "int32")
        start = g.input("start", (), "int32")
        _through_layers(g, config, layers, caches, frequencies, ops.take(embedding, tokens, 0), start)
    return g


def _through_layers(g, config, layers, caches, frequencies, embedded, position):
    """The residual stream is FP32: in SmolLM2 it reaches 30,000, where FP16 counts in steps of 16."""
    tokens = embedded.shape[0]
    context = caches[0].shape[2]
    positions = (position + ops.arange(g, tokens))[:, None]
    angles = positions.astype("float32") * frequencies
    cos, sin = ops.cos(angles), ops.sin(angles)
    visible = ops.arange(g, context) <= positions

    def layer(x, number, keys, values, *own):
        weights = dict(zip(layers, own, strict=True))

        def normed(name, x):
            return ops.rms_norm(x, weights[f"{name}.weight"], config.eps)

        def dense(name, x):
            y = ops.matmul(x.astype("float16"), weights[f"{name}.weight"], transpose_b=True, dtype="float32")
            return y + weights[f"{name}.bias"] if f"{name}.bias" in weights else y

        def remembered(cache, new):
            """This layer's part of a cache with the new tokens in it, and the whole cache."""
            part = ops.dynamic_update(ops.dynamic_slice(cache, number, 1), new[None], position, axis=2)
            return part[0], ops.dynamic_update(cache, part, number)

        def by_head(x):
            return x.reshape(tokens, -1, config.head_width).transpose(1, 0, 2)

        qkv = dense("qkv", normed("attention_norm", x))
        turned = ops.rotary_embedding(by_head(qkv)[: -config.key_heads], cos, sin).astype("float16")
        k, keys = remembered(keys, turned[config.heads :])
        v, values = remembered(values, by_head(qkv.astype("float16"))[-config.key_heads :])
        mixed = ops.attention(turned[: config.heads], k, v, mask=visible)
        x = x + dense("out", mixed.transpose(1, 0, 2).reshape(tokens, -1))

        gate_up = dense("gate_up", normed("mlp_norm", x))
        x = x + dense("down", ops.silu(gate_up[:, : config.hidden]) * gate_up[:, config.hidden :])
        return [x, number + 1, keys, values]

    carried = [embedded.astype("float32"), ops.zeros(g, (), "int32"), *caches]
    x, _, *updated = g.repeat(config.layers, layer, carried, iterated=list(layers.values()))
    for cache, value in zip(caches, updated, strict=True):
        g.update(cache, value)
    return x
