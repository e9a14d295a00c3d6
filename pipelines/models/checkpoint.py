"""A Llama's sizes and weights, as the transformers library saves them."""

import json
import math
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np

import ipuflow as ipu

from .hub import MissingFileError, model_file, read_json

EMBEDDING = "model.embed_tokens.weight"
HEAD = "lm_head.weight"

_FLOATS = ("bfloat16", "float16", "float32", "float64")
_CHIP_BYTES = 1472 * 624 * 1024


@dataclass(frozen=True)
class Rope:
    """The frequencies of the rotary embedding."""

    theta: float
    factor: float = 1.0  # by which waves are stretched
    # For llama3, which stretches only slow waves: from the first of these frequencies to the second, ever less.
    blend: tuple | None = None


@dataclass(frozen=True)
class Config:
    words: int
    width: int
    hidden: int
    layers: int
    heads: int
    key_heads: int
    head_width: int
    eps: float
    rope: Rope
    is_tied: bool  # whether the embedding serves as the head, where the weights have none
    biased: tuple  # the kinds of sublayer whose products have a bias

    def shapes(self):
        """Of each weight, by name."""
        queries = self.heads * self.head_width
        keys = self.key_heads * self.head_width
        products = {
            "self_attn.q_proj": (queries, self.width),
            "self_attn.k_proj": (keys, self.width),
            "self_attn.v_proj": (keys, self.width),
            "self_attn.o_proj": (self.width, queries),
            "mlp.gate_proj": (self.hidden, self.width),
            "mlp.up_proj": (self.hidden, self.width),
            "mlp.down_proj": (self.width, self.hidden),
        }
        layer = {f"{name}.weight": (self.width,) for name in ("input_layernorm", "post_attention_layernorm")}
        layer |= {f"{name}.weight": shape for name, shape in products.items()}
        layer |= {f"{name}.bias": shape[:1] for name, shape in products.items() if name.startswith(self.biased)}
        shapes = {EMBEDDING: (self.words, self.width), "model.norm.weight": (self.width,)}
        if not self.is_tied:
            shapes[HEAD] = (self.words, self.width)
        return shapes | {f"model.layers.{i}.{name}": shape for i in range(self.layers) for name, shape in layer.items()}


class _Settings:
    """A JSON object, with a check of each value that is taken from it. A null counts as a missing value."""

    def __init__(self, path, values):
        self.path = path
        self.values = {name: value for name, value in values.items() if value is not None}

    def checked(self, name, default, is_right, wanted):
        value = self.values.get(name, default)
        if value is None or not is_right(value):
            given = "but it is missing" if value is None else f"not {json.dumps(value):.40}"
            raise ipu.Error(f'{self.path}: "{name}" must be {wanted}, {given}; correct it, or use another model')
        return value

    def size(self, name, default=None, most=1 << 24):
        wanted = f"a whole number from 1 to {most:,}"
        return self.checked(name, default, lambda value: type(value) is int and 1 <= value <= most, wanted)

    def positive(self, name, default=None):
        def is_right(value):
            return type(value) in (int, float) and 1e-30 <= value <= 1e30

        return float(self.checked(name, default, is_right, "a number from 1e-30 to 1e30"))

    def flag(self, name):
        return self.checked(name, False, lambda value: type(value) is bool, "true or false")

    def choice(self, name, default, *choices):
        return self.checked(name, default, lambda value: value in choices, " or ".join(map(json.dumps, choices)))

    def part(self, name):
        return _Settings(self.path, self.checked(name, {}, lambda value: isinstance(value, dict), "an object"))


def _read_rope(settings):
    """Where a value is given twice, the one that wins is the one that wins in transformers."""
    rope = settings.part("rope_scaling" if settings.values.get("rope_scaling") else "rope_parameters")
    if nested := [name for name, value in rope.values.items() if isinstance(value, dict)]:
        raise ipu.Error(f'{settings.path}: "{nested[0]}" has rotary frequencies of its own; use another model')
    kind = rope.choice("rope_type", rope.values.get("type", "default"), "default", "linear", "llama3")
    theta = rope.positive("rope_theta", settings.values.get("rope_theta", 10_000))
    rope.choice("partial_rotary_factor", settings.values.get("partial_rotary_factor", 1), 1)
    if kind == "default":
        return Rope(theta)
    if kind == "linear":
        return Rope(theta, rope.positive("factor"))
    otherwise = rope.values.get(
        "original_max_position_embeddings", settings.values.get("max_position_embeddings", 2048)
    )
    length = settings.size("original_max_position_embeddings", otherwise, most=1 << 40)
    low, high = rope.positive("low_freq_factor"), rope.positive("high_freq_factor")
    if low >= high:
        raise ipu.Error(f'{settings.path}: "low_freq_factor" must be below "high_freq_factor"; correct one of them')
    return Rope(theta, rope.positive("factor"), (2 * math.pi * low / length, 2 * math.pi * high / length))


def read_config(model):
    path = model_file(model, "config.json")
    settings = _Settings(path, read_json(path))
    settings.choice("model_type", "llama", "llama")
    settings.choice("hidden_act", "silu", "silu", "swish")
    for name in ("quantization_config", "per_layer_config", "transformers_weights"):
        if settings.values.get(name):
            raise ipu.Error(f'{path}: its "{name}" is not supported; use a plain, unquantised model')
    settings.choice("is_causal", True, True)
    width = settings.size("hidden_size")
    heads = settings.size("num_attention_heads")
    has_bias = {"self_attn": settings.flag("attention_bias"), "mlp": settings.flag("mlp_bias")}
    config = Config(
        words=settings.size("vocab_size"),
        width=width,
        hidden=settings.size("intermediate_size"),
        layers=settings.size("num_hidden_layers", most=1024),
        heads=heads,
        key_heads=settings.size("num_key_value_heads", heads),
        head_width=settings.size("head_dim", width // heads),
        eps=settings.positive("rms_norm_eps", 1e-6),
        rope=_read_rope(settings),
        is_tied=settings.flag("tie_word_embeddings"),
        biased=tuple(kind for kind in has_bias if has_bias[kind]),
    )
    if config.heads % config.key_heads or config.head_width % 2:
        raise ipu.Error(f"{path}: the heads must be a multiple of the key heads, and have an even width")
    if (needed := 2 * sum(map(math.prod, config.shapes().values()))) > _CHIP_BYTES:
        raise ipu.Error(
            f"{path}: its weights take {needed / 1e6:,.0f} MB in FP16, and the chip has {_CHIP_BYTES / 1e6:,.0f} MB; "
            "use a smaller model"
        )
    return config


def read_end_tokens(model):
    """Those at which transformers' `generate` stops: by generation_config.json, or without one, by config.json."""
    try:
        path = model_file(model, "generation_config.json")
    except MissingFileError:
        path = model_file(model, "config.json")

    def is_right(value):
        return all(type(token) is int for token in (value if isinstance(value, list) else [value]))

    ends = _Settings(path, read_json(path)).checked("eos_token_id", [], is_right, "a token's number, or a list of them")
    return tuple(ends) if isinstance(ends, list) else (ends,)


def read_weights(model, config):
    """By name, in the dtype of the file. They have a head only if it is not the embedding."""
    import ml_dtypes  # noqa: F401  (it gives NumPy bfloat16)
    import safetensors

    paths = [model_file(model, "model.safetensors", "model.safetensors.index.json")]
    if paths[0].suffix == ".json":
        shards = _Settings(paths[0], read_json(paths[0])).part("weight_map").values
        names = {PurePath(str(name)).name for name in shards.values()}
        paths = [model_file(model, name) for name in sorted(names)]
    shapes = config.shapes() | {HEAD: (config.words, config.width)}
    weights = {}
    for path in paths:
        try:
            with safetensors.safe_open(path, "numpy") as file:
                weights |= {name: file.get_tensor(name) for name in shapes.keys() & file.keys()}
        except (safetensors.SafetensorError, OSError, TypeError, AttributeError) as error:
            raise ipu.Error(f"{path} cannot be read as safetensors ({error}); fetch it again") from None
    if config.is_tied:
        # transformers ties the two only where the file has one of them, or has the same values twice.
        if HEAD in weights and (EMBEDDING not in weights or np.array_equal(weights[HEAD], weights[EMBEDDING])):
            weights[EMBEDDING] = weights.pop(HEAD)
        if HEAD not in weights:
            del shapes[HEAD]
    for name, shape in shapes.items():
        if name not in weights or weights[name].shape != shape or weights[name].dtype.name not in _FLOATS:
            found = f"{weights[name].dtype} of shape {weights[name].shape}" if name in weights else "missing"
            raise ipu.Error(
                f'{model}: by config.json, "{name}" is floats of shape {shape}, but it is {found}; '
                "use the config and the unquantised weights of one model"
            )
    return weights


def rotary_frequencies(config):
    """Radians for each position, by pair."""
    rope = config.rope
    frequencies = rope.theta ** -(np.arange(0, config.head_width, 2) / config.head_width)
    unstretched_share = np.interp(frequencies, rope.blend, [0, 1]) if rope.blend else 0
    return frequencies * (unstretched_share + (1 - unstretched_share) / rope.factor)
