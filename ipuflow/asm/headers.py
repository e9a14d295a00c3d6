"""Our own versions of the SDK's headers, which any source may include."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from ipuflow.target import amp

PREDEFINED = {"__IPU__": "1", "__IPU_ARCH_VERSION__": "21"}

_ARCH = "arch/gc_tile_defines.h"
_FLAGS = "ipuflow/matrix_flags.h"

# Poplar sizes its stacks from these. Our runtime's are fixed, so they emit nothing.
_STACK_SIZES = """
#define FUNCTION_IS_WORKER "ax"
.macro DEF_STACK_USAGE bytes, name
.endm
.macro DEF_STACK_SIZE_OWN bytes, name
.endm
"""


def header(constants: Mapping[str, int]) -> str:
    return "".join(f"#define {name} {value:d}\n" for name, value in constants.items())


def for_flags(flags: amp.Flags) -> dict[str, str]:
    """An include that puts an SDK's matrix flags in the place of our placeholders."""
    return {_FLAGS: header(amp.flag_names(flags))}


@cache
def built_in() -> dict[str, str]:
    _, *parts = re.split(r"\[(.+)\]", Path(__file__).with_name("sdk_constants.txt").read_text())
    texts = {
        name: header({key: int(value, 0) for key, value in re.findall(r"(\w+)=(\w+)", body)})
        for name, body in zip(parts[::2], parts[1::2], strict=True)
    }
    texts[_ARCH] += f"#include <{_FLAGS}>\n"
    texts |= for_flags(())
    texts["poplar/TileConstants.hpp"] += f"#include <{_ARCH}>\n"
    texts["poplar/StackSizeDefs.hpp"] = _STACK_SIZES
    return {name: "#pragma once\n" + text for name, text in texts.items()}
