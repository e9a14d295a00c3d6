"""Keeping code that has our placeholder matrix flags away from a real card, where it would give wrong answers."""

import numpy as np

from ipuflow.driver.card import CardError
from ipuflow.formats.package import Package
from ipuflow.target import amp, memory
from ipuflow.target.isa.forms import all_forms

_EXECUTABLE = 4


def refuse_placeholders(package: Package, real: amp.Flags) -> None:
    """A package of ours says which flags it has. Any other is judged by the values in its code."""
    if package.ipuflow.amp_flags:
        return
    used = _flags_in_code(package)
    placeholders = set(amp.flag_names().values())
    if used & placeholders if package.ipuflow.version else used <= placeholders and not used <= set(real):
        raise CardError(
            "this program uses the matrix unit with ipuflow's placeholder flags, which only the simulator understands; "
            "have `ipuflow device-selftest` find the real ones, or give --sdk DIR, and then build it again for the "
            "card; or run it with --device sim"
        )


def _flags_in_code(package: Package) -> set[int]:
    code = {
        segment.data[-segment.address % 4 : max(0, memory.INTERLEAVED - segment.address)]
        for tile in package.tiles
        for segment in tile.segments
        if segment.flags & _EXECUTABLE
    }
    words = np.frombuffer(b"".join(data[: len(data) & -4] for data in code), "<u4")
    forms = [form for form in all_forms() if form.mnemonic.endswith(("amp", "slic")) and "flags" in form.decode(0)]
    common = np.bitwise_and.reduce([form.mask & ~(form.match ^ forms[0].match) for form in forms])
    candidates = np.unique(words[words & common == forms[0].match & common]).tolist()
    return {form.decode(word)["flags"] for word in candidates for form in forms if word & form.mask == form.match}
