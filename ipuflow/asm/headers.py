"""Headers that any source may include. They are made from the toolchain's own constants."""

from collections.abc import Mapping
from functools import cache

from ipuflow.isa.registers import Zone
from ipuflow.target import amp, chip, memory

PREDEFINED = {"__IPU__": "1", "__IPU_ARCH_VERSION__": "21"}


def header(constants: Mapping[str, int]) -> str:
    return "".join(f"#define {name} {value:#x}\n" for name, value in constants.items())


@cache
def built_in() -> dict[str, str]:
    tile = {
        "CTXT_WORKERS": chip.WORKERS,
        "CSR_W_WSR__CTXTID_M1__MASK": 7,
        "CSR_W_FP_CLR__ZAACC__SHIFT": 3,
        "TEXCH_SYNCZONE_LOCAL": Zone.WORKERS,
        "TMEM_REGION0_BASE_ADDR": memory.BASE,
        "TMEM_REGION1_BASE_ADDR": memory.INTERLEAVED,
    }
    return {"arch/gc_tile_defines.h": header(tile | amp.flag_names())}
