"""Operators on tensors. Names and arguments are NumPy's, or else those of torch.nn.functional."""

from ipuflow.ops import ufuncs
from ipuflow.ops.activations import celu as celu
from ipuflow.ops.activations import elu as elu
from ipuflow.ops.activations import gelu as gelu
from ipuflow.ops.activations import glu as glu
from ipuflow.ops.activations import hardshrink as hardshrink
from ipuflow.ops.activations import hardsigmoid as hardsigmoid
from ipuflow.ops.activations import hardswish as hardswish
from ipuflow.ops.activations import hardtanh as hardtanh
from ipuflow.ops.activations import leaky_relu as leaky_relu
from ipuflow.ops.activations import logsigmoid as logsigmoid
from ipuflow.ops.activations import mish as mish
from ipuflow.ops.activations import prelu as prelu
from ipuflow.ops.activations import relu as relu
from ipuflow.ops.activations import selu as selu
from ipuflow.ops.activations import softplus as softplus
from ipuflow.ops.activations import softshrink as softshrink
from ipuflow.ops.activations import softsign as softsign
from ipuflow.ops.arithmetic import fmod as fmod
from ipuflow.ops.arithmetic import isfinite as isfinite
from ipuflow.ops.arithmetic import isinf as isinf
from ipuflow.ops.arithmetic import isnan as isnan
from ipuflow.ops.arithmetic import logaddexp as logaddexp
from ipuflow.ops.arithmetic import nan_to_num as nan_to_num
from ipuflow.ops.arithmetic import round as round
from ipuflow.ops.arithmetic import sign as sign
from ipuflow.ops.arithmetic import signbit as signbit
from ipuflow.ops.arithmetic import trunc_divide as trunc_divide
from ipuflow.ops.arrays.arranging import diagonal as diagonal
from ipuflow.ops.arrays.arranging import expand_dims as expand_dims
from ipuflow.ops.arrays.arranging import flip as flip
from ipuflow.ops.arrays.arranging import moveaxis as moveaxis
from ipuflow.ops.arrays.arranging import repeat as repeat
from ipuflow.ops.arrays.arranging import roll as roll
from ipuflow.ops.arrays.arranging import split as split
from ipuflow.ops.arrays.arranging import squeeze as squeeze
from ipuflow.ops.arrays.arranging import tile as tile
from ipuflow.ops.arrays.arranging import tril as tril
from ipuflow.ops.arrays.arranging import triu as triu
from ipuflow.ops.arrays.contraction import einsum as einsum
from ipuflow.ops.arrays.folds import all as all
from ipuflow.ops.arrays.folds import any as any
from ipuflow.ops.arrays.folds import argmin as argmin
from ipuflow.ops.arrays.folds import cumprod as cumprod
from ipuflow.ops.arrays.folds import logsumexp as logsumexp
from ipuflow.ops.arrays.folds import prod as prod
from ipuflow.ops.arrays.positions import gather_nd as gather_nd
from ipuflow.ops.arrays.positions import index_put as index_put
from ipuflow.ops.arrays.positions import one_hot as one_hot
from ipuflow.ops.arrays.positions import scatter as scatter
from ipuflow.ops.arrays.positions import take_along_axis as take_along_axis
from ipuflow.ops.arrays.searching import masked_scatter as masked_scatter
from ipuflow.ops.arrays.searching import searchsorted as searchsorted
from ipuflow.ops.arrays.sorting import argsort as argsort
from ipuflow.ops.arrays.sorting import sort as sort
from ipuflow.ops.arrays.sorting import topk as topk
from ipuflow.ops.arrays.statistics import cummax as cummax
from ipuflow.ops.arrays.statistics import cummin as cummin
from ipuflow.ops.arrays.statistics import std as std
from ipuflow.ops.arrays.statistics import var as var
from ipuflow.ops.arrays.statistics import vector_norm as vector_norm
from ipuflow.ops.attention import attention as attention
from ipuflow.ops.creation import arange as arange
from ipuflow.ops.creation import full as full
from ipuflow.ops.creation import normal as normal
from ipuflow.ops.creation import uniform as uniform
from ipuflow.ops.creation import zeros as zeros
from ipuflow.ops.elementwise import cast as cast
from ipuflow.ops.elementwise import clip as clip
from ipuflow.ops.elementwise import logical_and as logical_and
from ipuflow.ops.elementwise import logical_not as logical_not
from ipuflow.ops.elementwise import logical_or as logical_or
from ipuflow.ops.elementwise import logical_xor as logical_xor
from ipuflow.ops.elementwise import power as power
from ipuflow.ops.elementwise import where as where
from ipuflow.ops.indexing import dynamic_slice as dynamic_slice
from ipuflow.ops.indexing import dynamic_update as dynamic_update
from ipuflow.ops.indexing import scatter_add as scatter_add
from ipuflow.ops.indexing import take as take
from ipuflow.ops.layers.adaptive import adaptive_avg_pool1d as adaptive_avg_pool1d
from ipuflow.ops.layers.adaptive import adaptive_avg_pool2d as adaptive_avg_pool2d
from ipuflow.ops.layers.adaptive import adaptive_avg_pool3d as adaptive_avg_pool3d
from ipuflow.ops.layers.adaptive import adaptive_max_pool1d as adaptive_max_pool1d
from ipuflow.ops.layers.adaptive import adaptive_max_pool2d as adaptive_max_pool2d
from ipuflow.ops.layers.adaptive import adaptive_max_pool3d as adaptive_max_pool3d
from ipuflow.ops.movement import broadcast_to as broadcast_to
from ipuflow.ops.movement import concatenate as concatenate
from ipuflow.ops.movement import pad as pad
from ipuflow.ops.movement import reshape as reshape
from ipuflow.ops.movement import stack as stack
from ipuflow.ops.movement import transpose as transpose
from ipuflow.ops.normalization import layer_norm as layer_norm
from ipuflow.ops.normalization import log_softmax as log_softmax
from ipuflow.ops.normalization import rms_norm as rms_norm
from ipuflow.ops.normalization import rotary_embedding as rotary_embedding
from ipuflow.ops.normalization import softmax as softmax
from ipuflow.ops.products import matmul as matmul
from ipuflow.ops.reductions import argmax as argmax
from ipuflow.ops.reductions import cumsum as cumsum
from ipuflow.ops.reductions import max as max
from ipuflow.ops.reductions import mean as mean
from ipuflow.ops.reductions import min as min
from ipuflow.ops.reductions import sum as sum
from ipuflow.ops.windows import avg_pool2d as avg_pool2d
from ipuflow.ops.windows import conv2d as conv2d
from ipuflow.ops.windows import max_pool2d as max_pool2d

globals().update(ufuncs.UFUNCS)
OPERATORS = {name: value for name, value in sorted(globals().items()) if callable(value)}
__all__ = list(OPERATORS)


def __getattr__(name: str) -> ufuncs.Ufunc:
    """This tells a type checker what the ufuncs are, and a user that a name is no operator."""
    return ufuncs.__getattr__(name)
