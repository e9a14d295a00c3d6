"""Other spellings of instructions."""

from typing import NamedTuple


class Alias(NamedTuple):
    mnemonic: str
    takes: str  # operand kinds, with `i` for a constant
    target: str
    target_kinds: str
    arguments: str  # `%n` is the alias's operand n, and `-%n` its negation


ALIASES = (
    Alias("nop", "", "setzi", "m u", "$m14 0"),
    Alias("fnop", "", "setzi", "a u", "$a13 0"),
    Alias("strap", "", "put", "u m", "255 $m15"),
    Alias("zero", "m", "or", "m m m", "%0 $m15 $m15"),
    Alias("zero", "a", "or", "a a a", "%0 $a15 $a15"),
    Alias("zero", "a2", "or64", "a2 a2 a2", "%0 $a14:15 $a14:15"),
    Alias("mov", "m m", "or", "m m u", "%0 %1 0"),
    Alias("mov", "a a", "or", "a a u", "%0 %1 0"),
    Alias("mov", "m a", "atom", "m a", "%0 %1"),
    Alias("mov", "a2 a2", "or64", "a2 a2 a2", "%0 %1 $a14:15"),
    Alias("movnz", "m m m", "movz", "m m m", "%0 %1 %2"),
    Alias("get", "a i", "uget", "a u", "%0 %1"),
    Alias("put", "i a", "uput", "u a", "%0 %1"),
    Alias("swap16", "m m", "roll16", "m m m", "%0 %1 %1"),
    Alias("swap16", "a a", "roll16", "a a a", "%0 %1 %1"),
    Alias("sub", "m m i", "add", "m m s", "%0 %1 -%2"),
    Alias("subs", "m i m", "sub", "m s m", "%0 %1 %2"),
    Alias("subz", "m i m", "sub", "m u m", "%0 %1 %2"),
    *(
        Alias(target + letter, "m m i", target, f"m m {kind}", "%0 %1 %2")
        for target in ("add", "cmpeq", "max", "min")
        for letter, kind in (("s", "s"), ("z", "u"))
    ),
    # Ours, not the vendor's: the only way to write a zero in the high form.
    Alias("orhi", "m m i", "or", "m m hi", "%0 %1 %2"),
    *(Alias(target + "hi", "a a i", target, "a a hi", "%0 %1 %2") for target in ("and", "andc", "or")),
    Alias("f16v4sisov2amp", "a2 a2 a2 i", "f16v4sisoamp", "a2 a2 a2 u", "%0 %1 %2 %3"),
    Alias("f16v4sisov2slic", "a2 a2 a2 i", "f16v4sisoslic", "a2 a2 a2 u", "%0 %1 %2 %3"),
)
