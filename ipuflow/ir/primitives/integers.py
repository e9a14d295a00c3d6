"""Integers that must not wrap: those that NumPy or an imported model holds in 64 bits, and the chip in 32."""

from ipuflow.ir.primitive import Formula, NoOptions, Primitive, Trait, require
from ipuflow.ir.types import TensorType


def _infer_exact(options: NoOptions, result: TensorType) -> TensorType:
    require(result.dtype == "int32", "only an int32 can have wrapped")
    return result


# Its input as it is, and an error at run time if the node that made the input has wrapped.
EXACT = Primitive(
    "exact",
    _infer_exact,
    traits=Trait.COMPOSITE | Trait.COPIES | Trait.ASSERTS,
    reference=lambda options, result: result,
    dtypes=("int32",),
)


def _infer_require_fit(options: NoOptions, result: TensorType, fits: TensorType) -> TensorType:
    require(fits == TensorType(result.shape, "bool"), "require_fit needs a bool for each element")
    return _infer_exact(options, result)


# What `exact` becomes: its first input, and an error at run time wherever the second is false.
REQUIRE_FIT = Primitive(
    "require_fit",
    _infer_require_fit,
    traits=Trait.ELEMENTWISE | Trait.SHAPELESS | Trait.COPIES | Trait.ASSERTS,
    reference=lambda options, result, fits: result,
    formula=Formula("a"),
    dtypes=("int32",),
)
