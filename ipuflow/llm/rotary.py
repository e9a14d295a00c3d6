"""The frequencies of the rotary embedding, and the ways in which a config stretches them for a longer context."""

import math
from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.base.errors import Error
from ipuflow.llm.settings import Settings

_LENGTH = "original_max_position_embeddings"


class Rotary(NamedTuple):
    frequencies: AnyArray  # radians for each position, by pair of channels
    gain: float = 1.0  # by which the cosines and sines are multiplied


def read_rotary(config: Settings, head_width: int, usual_length: int) -> Rotary:
    """Where a value is given twice, the one that wins is the one that wins in transformers."""
    rope = config.part("rope_scaling" if config.values.get("rope_scaling") else "rope_parameters")
    if nested := [name for name, value in rope.values.items() if isinstance(value, dict)]:
        raise Error(f'{config.path}: "{nested[0]}" has rotary frequencies of its own; use another model')
    kind = rope.choice("rope_type", rope.values.get("type", "default"), "default", "linear", "llama3", "yarn")
    theta = rope.positive("rope_theta", config.values.get("rope_theta", 10_000))
    rope.choice("partial_rotary_factor", config.values.get("partial_rotary_factor", 1), 1)
    frequencies = theta ** -(np.arange(0, head_width, 2) / head_width)
    if kind == "default":
        return Rotary(frequencies)
    factor = rope.positive("factor")
    if kind == "linear":
        return Rotary(frequencies / factor)

    # The others stretch only the waves that made few turns in the context that the model was trained on.
    otherwise = rope.values.get(_LENGTH, config.values.get("max_position_embeddings", usual_length))
    length = config.size(_LENGTH, otherwise, most=1 << 40)
    if kind == "llama3":
        stretched = _llama3_shares(rope, frequencies * length / (2 * math.pi))
        gain = 1.0
    else:
        stretched = _yarn_shares(rope, theta, head_width, length)
        gain = _yarn_gain(rope, factor)
    return Rotary(frequencies * (1 - stretched + stretched / factor), gain)


def _llama3_shares(rope: Settings, turns: AnyArray) -> AnyArray:
    low = rope.positive("low_freq_factor")
    high = rope.positive("high_freq_factor")
    if low >= high:
        raise Error(f'{rope.path}: "low_freq_factor" must be below "high_freq_factor"; correct one of them')
    return np.asarray(np.interp(turns, [low, high], [1, 0]))


def _yarn_shares(rope: Settings, theta: float, head_width: int, length: int) -> AnyArray:
    if theta <= 1:
        raise Error(f'{rope.path}: "rope_theta" must be above 1 for yarn; correct it, or use another model')

    def pair_that_makes(turns: float) -> float:
        return head_width / 2 * math.log(length / (2 * math.pi * turns), theta)

    first = pair_that_makes(rope.positive("beta_fast", 32))
    last = pair_that_makes(rope.positive("beta_slow", 1))
    if rope.flag("truncate", "truncate" not in rope.written):
        first = math.floor(first)
        last = math.ceil(last)
    first = max(first, 0)
    last = min(last, head_width - 1)
    return np.clip((np.arange(head_width // 2) - first) / (last - first or 0.001), 0, 1)


def _yarn_gain(rope: Settings, factor: float) -> float:
    def gain(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(1, factor))

    usual = gain(1)
    if rope.values.get("mscale") and rope.values.get("mscale_all_dim"):
        usual = gain(rope.positive("mscale")) / gain(rope.positive("mscale_all_dim"))
    return rope.positive("attention_factor", usual)
