"""The primitives that read packed weights, which `target/packing.py` describes."""

from dataclasses import dataclass

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.ir import accuracy
from ipuflow.ir.primitive import Primitive, Trait, require
from ipuflow.ir.primitives.indexing import TAKE, Along
from ipuflow.ir.types import TensorType
from ipuflow.target.dtypes import FLOATS
from ipuflow.target.packing import Packing, unpack


def _require_packed(packing: Packing, packed: TensorType) -> None:
    require(not packing.problem(), packing.problem())
    wanted = TensorType(packing.shape, "uint16")
    require(packed == wanted, f"weights that are packed in this way are {wanted}, not {packed}")


@dataclass(frozen=True)
class PackedMatmul:
    """x @ weights.T. The rows of x are padded to whole groups."""

    packing: Packing
    dtype: str
    partials: str = "float32"


def _infer_packed_matmul(options: PackedMatmul, x: TensorType, packed: TensorType) -> TensorType:
    packing = options.packing
    _require_packed(packing, packed)
    require(
        x.dtype == "float16" and len(x.shape) == 2 and x.shape[1] == packing.inner == packing.groups * packing.group,
        f"a product with these packed weights needs rows of {packing.inner} float16 values, in whole groups, not {x}",
    )
    require(
        options.partials in FLOATS and options.dtype in ("float16", options.partials),
        f"a product with {options.partials} partials cannot give {options.dtype}; convert it with .astype",
    )
    return TensorType((x.shape[0], packing.columns), options.dtype)


def _packed_matmul(options: PackedMatmul, x: AnyArray, packed: AnyArray) -> AnyArray:
    return np.asarray(x @ unpack(packed, options.packing).T)


PACKED_MATMUL = Primitive(
    "packed_matmul",
    _infer_packed_matmul,
    PackedMatmul,
    Trait.PRODUCT,
    _packed_matmul,
    accuracy.packed_matmul,
    dtypes=("float16", "uint16"),
)


@dataclass(frozen=True)
class PackedTake:
    """weights[indices], as an embedding table is read."""

    packing: Packing
    clips: bool = False


def _infer_packed_take(options: PackedTake, packed: TensorType, indices: TensorType) -> TensorType:
    _require_packed(options.packing, packed)
    require(indices.dtype == "int32" and len(indices.shape) == 1, f"take needs a vector of int32, not {indices}")
    return TensorType((*indices.shape, options.packing.inner), "float16")


def _packed_take(options: PackedTake, packed: AnyArray, indices: AnyArray) -> AnyArray:
    assert TAKE.reference
    return np.asarray(TAKE.reference(Along(0, options.clips), unpack(packed, options.packing), indices))


PACKED_TAKE = Primitive("packed_take", _infer_packed_take, PackedTake, reference=_packed_take, dtypes=("uint16",))
