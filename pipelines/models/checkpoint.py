"""A Llama's sizes and weights, as the transformers library saves them."""

import math
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np

import ipuflow as ipu

from .hub import model_file, read_json

_CHIP_BYTES = 1472 * 624 * 1024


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
    theta: float
    rope_scaling: dict
    is_tied: bool
    biased: tuple  # the kinds of sublayer whose products have a bias
    end_tokens: tuple

    def shapes(self):
        """Of each weight, by name."""
        queries, keys = self.heads * self.head_width, self.key_heads * self.head_width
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
        shapes = {"model.embed_tokens.weight": (self.words, self.width), "model.norm.weight": (self.width,)}
        shapes |= {} if self.is_tied else {"lm_head.weight": (self.words, self.width)}
        return shapes | {f"model.layers.{i}.{name}": shape for i in range(self.layers) for name, shape in layer.items()}


def read_config(model):
    path = model_file(model, "config.json")
    given = {name: value for name, value in read_json(path).items() if value is not None}

    def size(name, default=None, most=1 << 24):
        if type(value := given.get(name, default)) is not int or not 1 <= value <= most:
            raise ipu.Error(f'{path}: "{name}" must be a whole number from 1 to {most:,}, not {value!r}')
        return value

    rope = given.get("rope_parameters") or given.get("rope_scaling") or {}
    rope = rope | {"rope_type": rope.get("rope_type", rope.get("type", "default"))}
    for name, value, choices in (
        ("model_type", given.get("model_type", "llama"), ["llama"]),
        ("hidden_act", given.get("hidden_act", "silu"), ["silu"]),
        ("rope_type", rope["rope_type"], ["default", "linear", "llama3"]),
    ):
        if value not in choices:
            raise ipu.Error(f'{path}: its {name} is "{value}"; use a model that has {" or ".join(choices)}')
    width, heads, ends = size("hidden_size"), size("num_attention_heads"), given.get("eos_token_id", [])
    config = Config(
        words=size("vocab_size"),
        width=width,
        hidden=size("intermediate_size"),
        layers=size("num_hidden_layers", most=1024),
        heads=heads,
        key_heads=size("num_key_value_heads", heads),
        head_width=size("head_dim", width // heads),
        eps=float(given.get("rms_norm_eps", 1e-6)),
        theta=float(rope.get("rope_theta", given.get("rope_theta", 10000))),
        rope_scaling=rope,
        is_tied=bool(given.get("tie_word_embeddings")),
        biased=("self_attn",) * bool(given.get("attention_bias")) + ("mlp",) * bool(given.get("mlp_bias")),
        end_tokens=tuple(ends) if isinstance(ends, list) else (ends,),
    )
    if config.heads % config.key_heads or config.head_width % 2:
        raise ipu.Error(f"{path}: the heads must be a multiple of the key heads, and have an even width")
    if (needed := 2 * sum(map(math.prod, config.shapes().values()))) > _CHIP_BYTES:
        raise ipu.Error(
            f"{path}: its weights take {needed / 1e6:,.0f} MB in FP16, and the chip has {_CHIP_BYTES / 1e6:,.0f} MB; "
            "use a smaller model"
        )
    return config


def read_weights(model, config):
    """By name, in the dtype of the file."""
    import ml_dtypes  # noqa: F401  (it gives NumPy bfloat16)
    import safetensors

    paths = [model_file(model, "model.safetensors", "model.safetensors.index.json")]
    if paths[0].suffix == ".json":
        names = {PurePath(name).name for name in read_json(paths[0]).get("weight_map", {}).values()}
        paths = [model_file(model, name) for name in sorted(names)]
    shapes, weights = config.shapes(), {}
    for path in paths:
        try:
            with safetensors.safe_open(path, "numpy") as file:
                weights |= {name: file.get_tensor(name) for name in shapes.keys() & file.keys()}
        except (safetensors.SafetensorError, OSError, TypeError, AttributeError) as error:
            raise ipu.Error(f"{path} cannot be read as safetensors ({error}); fetch it again") from None
    for name, shape in shapes.items():
        if name not in weights or weights[name].shape != shape or np.issubdtype(weights[name].dtype, np.integer):
            found = f"{weights[name].dtype} of shape {weights[name].shape}" if name in weights else "missing"
            raise ipu.Error(
                f'{model}: by config.json, "{name}" is floats of shape {shape}, but it is {found}; '
                "use the config and the unquantised weights of one model"
            )
    return weights


def rotary_frequencies(config):
    """Radians for each position, by pair."""
    frequencies, rope = config.theta ** -(np.arange(0, config.head_width, 2) / config.head_width), config.rope_scaling
    if rope["rope_type"] == "default":
        return frequencies
    kept = 0
    if rope["rope_type"] == "llama3":  # only the slow waves are stretched
        turns = rope["original_max_position_embeddings"] * frequencies / (2 * np.pi)
        kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
    return frequencies * (kept + (1 - kept) / rope["factor"])
