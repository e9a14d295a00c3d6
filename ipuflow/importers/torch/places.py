"""Where a node of an exported program is in the user's model."""

import re
import sys
from collections.abc import Iterable
from functools import cache

import torch

from ipuflow.base.callers import shown_path
from ipuflow.base.text import one_line

HOLDER = "model"  # the attribute under which the user's module is exported
_FRAME = re.compile(r'File "([^"]+)", line (\d+)')


def without_holder(path: str) -> str:
    """A submodule's or a weight's name, as the user's module has it."""
    return "" if path == HOLDER else path.removeprefix(f"{HOLDER}.")


def modules_of(node: torch.fx.Node) -> list[str]:
    """The submodules that were running, outermost first, each by its full name."""
    paths = (without_holder(_dotted(path)) for path, _ in (node.meta.get("nn_module_stack") or {}).values())
    return [one_line(path) for path in paths if path]


def scope_of(node: torch.fx.Node) -> str:
    """The innermost of them, such as "encoder.layer.3.attention"."""
    modules = modules_of(node)
    return modules[-1] if modules else ""


def _dotted(path: str) -> str:
    """torch.compile writes a path as Python: "L['self']._modules['layers']._modules['0']" is "layers.0"."""
    path = re.sub(r"^[LG]\['\w+'\]", "", path)
    return re.sub(r"(?:\._modules)?\['?(\w+)'?\]", r".\1", path).lstrip(".")


def argument_name(placeholder: torch.fx.Node) -> str:
    """Of an argument of torch.compile's graph: "l_self_modules_fc_parameters_bias_" is "fc_bias"."""
    return re.sub(r"^[lg]_(self_)?|(?<=_)(modules|parameters|buffers)_|_$", "", placeholder.name)


def line_of(node: torch.fx.Node) -> str | None:
    return innermost_line(_FRAME.findall(node.meta.get("stack_trace") or ""))


def innermost_line(frames: Iterable[tuple[str, object]]) -> str | None:
    """Of files and lines, outermost first, the last that is neither PyTorch's nor ours, as file:line."""
    for file, line in reversed(list(frames)):
        module = _module_in(file)
        if module.partition(".")[0] not in ("torch", "ipuflow", "contextlib") and "<eval_with_key>" not in file:
            return f"{shown_path(file, module)}:{line}"
    return None


@cache
def _module_in(file: str) -> str:
    # Some libraries' modules import more when they are asked for an attribute, so only their dicts are read.
    modules = list(sys.modules.items())
    return next((name for name, module in modules if getattr(module, "__dict__", {}).get("__file__") == file), "")
