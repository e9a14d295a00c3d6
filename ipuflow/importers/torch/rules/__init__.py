"""What each of PyTorch's operators is in `ipu.ops`. One that has no rule is decomposed by PyTorch, if it can be."""

from typing import Any

from ipuflow.importers.torch.rules import (
    complex_numbers,
    control,
    elementwise,
    indexing,
    linalg,
    movement,
    norms,
    products,
    random,
    recurrent,
    reductions,
    windows,
)
from ipuflow.importers.torch.rules.definition import Rule, Site, is_random, name_of

RULES: dict[str, Rule] = {
    name: rule
    for module in (
        control,
        elementwise,
        indexing,
        linalg,
        movement,
        norms,
        products,
        random,
        recurrent,
        reductions,
        windows,
    )
    for name, rule in module.RULES.items()
}

# PyTorch can decompose these, but does not by default.
ALSO_DECOMPOSED = [
    "_addmm_activation",
    "_batch_norm_no_update",
    "_batch_norm_with_update_functional",
    "_native_batch_norm_legit",
    "addmv",
    "as_strided_copy",
    "dist",
    "ldexp",
    "narrow_copy",
    "native_batch_norm",
    "native_group_norm",
    "native_layer_norm",
    "permute_copy",
    "unbind_copy",
    "upsample_bicubic2d",
    "upsample_bilinear2d",
    "upsample_nearest2d",
    "upsample_trilinear3d",
    "view_copy",
]


def rule_for(target: Any, is_complex: bool = False) -> Rule | None:
    if getattr(getattr(target, "_schema", None), "is_mutable", False):  # export replaces it by its pure form
        return None
    name = name_of(target)
    rules = complex_numbers.RULES if is_complex else RULES
    return rules.get(name) or rules.get(name.partition(".")[0])


__all__ = ["ALSO_DECOMPOSED", "RULES", "Rule", "Site", "is_random", "name_of", "rule_for"]
