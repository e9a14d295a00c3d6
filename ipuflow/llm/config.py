"""A model's sizes and end tokens. They are read as the transformers library reads them, or are refused by name."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ipuflow.base.errors import Error
from ipuflow.ir.types import Shape
from ipuflow.llm.hub import model_file, optional_file
from ipuflow.llm.rotary import Rotary, read_rotary
from ipuflow.llm.settings import Settings

EMBEDDING = "model.embed_tokens.weight"
HEAD = "lm_head.weight"
FINAL_NORM = "model.norm.weight"

_QKV = ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")
_ATTENTION = (*_QKV, "self_attn.o_proj")
_MLP = ("mlp.gate_proj", "mlp.up_proj", "mlp.down_proj")


class _Family(NamedTuple):
    """What a `model_type` decides."""

    bias_flags: dict[str, tuple[str, ...]]  # the products to which each field of the config gives a bias
    always_biased: tuple[str, ...] = ()
    norms_heads: bool = False  # whether each head's queries and keys have an RMS norm
    may_slide: bool = False  # whether its config can ask for sliding windows
    # The values of fields that the config leaves out. With None, they follow from the other sizes.
    key_heads: int | None = None
    head_width: int | None = None
    length: int = 2048


_FAMILIES = {
    "llama": _Family({"attention_bias": _ATTENTION, "mlp_bias": _MLP}),
    "qwen2": _Family({}, always_biased=_QKV, may_slide=True, key_heads=32, length=32768),
    "qwen3": _Family(
        {"attention_bias": _ATTENTION}, norms_heads=True, may_slide=True, key_heads=32, head_width=128, length=32768
    ),
}


@dataclass(frozen=True, eq=False)
class Config:
    words: int
    width: int
    hidden: int
    layers: int
    heads: int
    key_heads: int
    head_width: int
    eps: float
    rotary: Rotary
    is_tied: bool  # whether the embedding serves as the head
    biased: tuple[str, ...]  # the products that have a bias
    norms_heads: bool

    def layer_shapes(self) -> dict[str, Shape]:
        """Of one layer's weights, by their names within it."""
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
        shapes: dict[str, Shape] = {f"{name}.weight": shape for name, shape in products.items()}
        shapes |= {f"{name}.bias": products[name][:1] for name in self.biased}
        shapes |= {f"{name}.weight": (self.width,) for name in ("input_layernorm", "post_attention_layernorm")}
        if self.norms_heads:
            shapes |= {f"self_attn.{name}.weight": (self.head_width,) for name in ("q_norm", "k_norm")}
        return shapes

    def shapes(self) -> dict[str, Shape]:
        """Of each weight, by its name in the checkpoint."""
        shapes = {EMBEDDING: (self.words, self.width), FINAL_NORM: (self.width,)}
        if not self.is_tied:
            shapes[HEAD] = (self.words, self.width)
        layer = self.layer_shapes()
        return shapes | {f"model.layers.{i}.{name}": shape for i in range(self.layers) for name, shape in layer.items()}


def read_config(model: str) -> Config:
    settings = Settings(model_file(model, "config.json"))
    family = _FAMILIES[settings.choice("model_type", "llama", *_FAMILIES)]
    settings.choice("hidden_act", "silu", "silu", "swish")
    settings.choice("is_causal", True, True)
    for name in ("quantization_config", "per_layer_config", "transformers_weights"):
        if settings.values.get(name):
            raise Error(f'{settings.path}: its "{name}" is not supported; use a plain, unquantised model')
    layers = settings.size("num_hidden_layers", most=1024)
    _refuse_sliding_windows(settings, family, layers)

    width = settings.size("hidden_size")
    heads = settings.size("num_attention_heads")
    usual_key_heads = None if "num_key_value_heads" in settings.written else family.key_heads  # a null is not left out
    key_heads = settings.size("num_key_value_heads", usual_key_heads or heads)
    if heads % key_heads:
        raise Error(
            f'{settings.path}: "num_key_value_heads" is {key_heads}, and must divide the {heads} heads; correct it'
        )
    head_width = settings.size("head_dim", family.head_width or width // heads, most=1 << 16)
    if head_width % 2:
        raise Error(f'{settings.path}: "head_dim" must be even, not {head_width}; correct it, or use another model')
    flagged = [name for flag, names in family.bias_flags.items() if settings.flag(flag) for name in names]
    return Config(
        words=settings.size("vocab_size"),
        width=width,
        hidden=settings.size("intermediate_size"),
        layers=layers,
        heads=heads,
        key_heads=key_heads,
        head_width=head_width,
        eps=settings.positive("rms_norm_eps", 1e-6),
        rotary=read_rotary(settings, head_width, family.length),
        is_tied=settings.flag("tie_word_embeddings"),
        biased=(*family.always_biased, *flagged),
        norms_heads=family.norms_heads,
    )


def _refuse_sliding_windows(settings: Settings, family: _Family, layers: int) -> None:
    def are_full(kinds: Any) -> bool:
        return isinstance(kinds, list) and all(kind == "full_attention" for kind in kinds)

    if settings.checked("layer_types", [], are_full, 'a list of "full_attention"') or not family.may_slide:
        return
    first_sliding = settings.checked("max_window_layers", 28, lambda value: type(value) is int, "a whole number")
    if first_sliding < layers and settings.written.get("sliding_window", 4096) is not None:
        settings.choice("use_sliding_window", False, False)


def read_end_tokens(model: str) -> tuple[int, ...]:
    """Those at which transformers' `generate` stops: by generation_config.json, or without one, by config.json."""
    settings = Settings(optional_file(model, "generation_config.json") or model_file(model, "config.json"))

    def is_right(value: Any) -> bool:
        return all(type(token) is int for token in (value if isinstance(value, list) else [value]))

    ends = settings.checked("eos_token_id", [], is_right, "a token's number, or a list of them")
    return tuple(ends) if isinstance(ends, list) else (ends,)
