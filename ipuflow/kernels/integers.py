"""Integer operations, folded where they can be, and carrying ranges, alignments and linear forms along."""

from ipuflow.kernels.ir import HIGHEST, LOWEST, WORD, Affine, SsaBuilder, SsaNode, signed, trailing_zeros

_MOST_TERMS = 8


def constant_of(node: SsaNode) -> int | None:
    return node.low if node.op == "constant" and node.file == "m" else None


def bounded(node: SsaNode, low: int, high: int, zeros: int = 0) -> SsaNode:
    """Record what is known, unless the range has wrapped."""
    if low >= LOWEST and high <= HIGHEST:
        node.low, node.high = max(low, node.low), min(high, node.high)
    node.zeros = max(node.zeros, min(zeros, 32))
    return node


def _linear(b: SsaBuilder, form: Affine, op: str, x: SsaNode, y: SsaNode) -> SsaNode:
    if not form.terms:
        return b.constant(form.constant)
    if len(form.terms) == 1 and form.terms[0][1] == 1:
        if not form.constant:
            return form.terms[0][0]
        op = "add"
        x = form.terms[0][0]
        y = b.constant(form.constant)
    node = b.pure(op, (x, y), "m", key=("linear", form))
    if len(form.terms) <= _MOST_TERMS:
        node.affine = form
    return bounded(node, *form.span, form.zeros)


def add(b: SsaBuilder, x: SsaNode, y: SsaNode) -> SsaNode:
    if x.op == "constant":
        x, y = y, x
    return x if constant_of(y) == 0 else _linear(b, Affine.of(x).plus(Affine.of(y)), "add", x, y)


def add_constant(b: SsaBuilder, x: SsaNode, amount: int) -> SsaNode:
    return add(b, x, b.constant(amount))


def subtract(b: SsaBuilder, x: SsaNode, y: SsaNode) -> SsaNode:
    if y.op == "constant":
        return add_constant(b, x, -y.low)
    return _linear(b, Affine.of(x).plus(Affine.of(y), -1), "sub", x, y)


def scale(b: SsaBuilder, x: SsaNode, factor: int) -> SsaNode:
    factor = signed(factor)
    if factor == 1:
        return x
    form = Affine().plus(Affine.of(x), factor)
    shift = trailing_zeros(factor)
    if factor & WORD == 1 << shift:
        return _linear(b, form, "shl", x, b.constant(shift))
    return _linear(b, form, "mul", x, b.constant(factor))


def multiply(b: SsaBuilder, x: SsaNode, y: SsaNode) -> SsaNode:
    if x.op == "constant" or y.op == "constant":
        return scale(b, y, x.low) if x.op == "constant" else scale(b, x, y.low)
    left, right = Affine.of(x), Affine.of(y)
    if len(left.terms) * len(right.terms) > 4 or not (x.affine or y.affine):
        return _product(b, x, y)
    # Multiplied out, (i + 1) * n and i * n are seen to differ by n.
    form = Affine((), 0).plus(left, right.constant).plus(Affine(right.terms), left.constant)
    for first, factor in left.terms:
        for second, other_factor in right.terms:
            form = form.plus(Affine.of(_product(b, first, second)), factor * other_factor)
    return _linear(b, form, "mul", x, y)


def _product(b: SsaBuilder, x: SsaNode, y: SsaNode) -> SsaNode:
    corners = [p * q for p in (x.low, x.high) for q in (y.low, y.high)]
    return bounded(b.pure("mul", _in_order(x, y), "m"), min(corners), max(corners), x.zeros + y.zeros)


def _in_order(x: SsaNode, y: SsaNode) -> tuple[SsaNode, SsaNode]:
    """For an operation that commutes. A constant goes last, where it can be an immediate."""
    return (y, x) if x.op == "constant" or (y.op != "constant" and y.number < x.number) else (x, y)


def build(b: SsaBuilder, form: Affine) -> SsaNode:
    """Compute a linear form, starting with the terms that change least often, whose sum can be hoisted."""
    total = b.constant(form.constant)
    for node, factor in sorted(form.terms, key=lambda term: term[0].varies):
        total = subtract(b, total, node) if factor == -1 else add(b, total, scale(b, node, factor))
    return total


def bit_and(b: SsaBuilder, x: SsaNode, y: SsaNode) -> SsaNode:
    x, y = _in_order(x, y)
    if y.op == "constant":
        form = Affine.of(x)
        if y.data >> min(form.term_zeros, 32) == 0:
            return b.constant(form.constant & y.data)
        if y.low == -1 or (x.low >= 0 and ~y.data & (1 << x.high.bit_length()) - 1 == 0):
            return x
    limits = [operand.high for operand in (x, y) if operand.low >= 0]
    node = _bitwise(b, "and", x, y)
    return bounded(node, 0 if limits else LOWEST, min(limits, default=HIGHEST), max(x.zeros, y.zeros))


def bit_or(b: SsaBuilder, x: SsaNode, y: SsaNode) -> SsaNode:
    return _merge_bits(b, "or", *_in_order(x, y))


def bit_xor(b: SsaBuilder, x: SsaNode, y: SsaNode) -> SsaNode:
    return _merge_bits(b, "xor", *_in_order(x, y))


def _merge_bits(b: SsaBuilder, op: str, x: SsaNode, y: SsaNode) -> SsaNode:
    if x.op == "constant":
        return b.constant(x.data | y.data if op == "or" else x.data ^ y.data)
    if constant_of(y) == 0:
        return x
    node = _bitwise(b, op, x, y)
    if min(x.low, y.low) >= 0:
        bounded(node, 0, (1 << max(x.high, y.high).bit_length()) - 1)
    return bounded(node, LOWEST, HIGHEST, min(x.zeros, y.zeros))


def _bitwise(b: SsaBuilder, op: str, x: SsaNode, y: SsaNode) -> SsaNode:
    """The bits of floats are best left in the floats' registers, since the way back is through memory."""
    if op != "xor" and x.op == "atom" and y.op in ("atom", "constant"):
        other = y.args[0] if y.op == "atom" else b.constant(y.data, "a")
        return b.pure("atom", (b.pure(op, (x.args[0], other), "a"),), "m")
    return b.pure(op, (x, y), "m")


def shift_left(b: SsaBuilder, x: SsaNode, y: SsaNode) -> SsaNode:
    return scale(b, x, 1 << (y.data & 31)) if y.op == "constant" else b.pure("shl", (x, y), "m")


def shift_right(b: SsaBuilder, x: SsaNode, y: SsaNode, is_signed: bool) -> SsaNode:
    op = "shrs" if is_signed else "shr"
    if y.op != "constant":
        return bounded(b.pure(op, (x, y), "m"), 0 if x.low >= 0 else LOWEST, x.high if x.low >= 0 else HIGHEST)
    count = y.data & 31
    if count == 0:
        return x
    if x.op == "constant":
        return b.constant((x.low if is_signed else x.data) >> count)
    low, high = (x.low, x.high) if is_signed or x.low >= 0 else (0, WORD)
    return bounded(b.pure(op, (x, b.constant(count)), "m"), low >> count, high >> count, x.zeros - count)


def less(b: SsaBuilder, x: SsaNode, y: SsaNode, is_signed: bool = True) -> SsaNode:
    if not is_signed and min(x.low, y.low) < 0:
        if x.op == y.op == "constant":
            return b.constant(x.data < y.data)
        return bounded(b.pure("cmpult", (x, y), "m"), 0, 1)
    if x.high < y.low or x.low >= y.high:
        return b.constant(x.high < y.low)
    return bounded(b.pure("cmpslt", (x, y), "m"), 0, 1)


def equal(b: SsaBuilder, x: SsaNode, y: SsaNode) -> SsaNode:
    x, y = _in_order(x, y)
    if x is y or x.high < y.low or x.low > y.high:
        return b.constant(x is y)
    if constant_of(y) == 0 and x.op in ("cmpeq", "cmpne"):
        return bounded(b.pure("cmpne" if x.op == "cmpeq" else "cmpeq", x.args, "m"), 0, 1)
    return bounded(b.pure("cmpeq", (x, y), "m"), 0, 1)


def is_zero(b: SsaBuilder, x: SsaNode) -> SsaNode:
    return equal(b, x, b.constant(0))


def select(b: SsaBuilder, test: SsaNode, x: SsaNode, y: SsaNode) -> SsaNode:
    if test.op == "constant" or x is y:
        return x if test.op != "constant" or test.data else y
    if test.op == "cmpeq" and constant_of(test.args[1]) == 0:
        test = test.args[0]
        x, y = y, x
    if x.op == y.op == "constant" and abs(x.low - y.low) == 1 and test.op in ("cmpeq", "cmpne", "cmpslt", "cmpult"):
        return add(b, test, y) if x.low > y.low else add(b, is_zero(b, test), x)
    return bounded(b.pure("select", (test, x, y), "m"), min(x.low, y.low), max(x.high, y.high), min(x.zeros, y.zeros))


def extreme(b: SsaBuilder, op: str, x: SsaNode, y: SsaNode, is_signed: bool = True) -> SsaNode:
    """`op` is "min" or "max"."""
    x, y = _in_order(x, y)
    if not is_signed and min(x.low, y.low) < 0:
        return select(b, less(b, x, y, is_signed=False), *((x, y) if op == "min" else (y, x)))
    if x.high <= y.low or y.high <= x.low:
        return x if (x.high <= y.low) == (op == "min") else y
    pick = min if op == "min" else max
    return bounded(b.pure(op, (x, y), "m"), pick(x.low, y.low), pick(x.high, y.high), min(x.zeros, y.zeros))


def absolute(b: SsaBuilder, x: SsaNode) -> SsaNode:
    if x.op == "constant" or x.low >= 0:
        return x if x.low >= 0 else b.constant(-x.low)
    return bounded(b.pure("abs", (x,), "m"), 0, max(-x.low, x.high), x.zeros)


def divide(b: SsaBuilder, x: SsaNode, divisor: int, is_signed: bool = True) -> SsaNode | None:
    """The floor of x over a positive constant, if there is a short way to it."""
    if divisor == 1:
        return x
    if x.op == "constant":
        return b.constant((x.low if is_signed else x.data) // divisor)
    if is_signed or x.low >= 0:
        form = Affine.of(x)
        rest = Affine(tuple(term for term in form.terms if term[1] % divisor), form.constant)
        (low, high) = form.span
        (least, most) = rest.span
        if low >= LOWEST and high <= HIGHEST and least // divisor == most // divisor:
            whole = tuple((node, factor // divisor) for node, factor in form.terms if factor % divisor == 0)
            return build(b, Affine(whole, least // divisor))
    twos = trailing_zeros(divisor)
    if divisor == 1 << twos:
        return shift_right(b, x, b.constant(twos), is_signed)
    if x.low < 0:
        return None
    for first in (0, twos):
        odd = divisor >> first
        largest = x.high >> first
        for shift in range(32):
            magic = -(-(1 << shift) // odd)
            if largest * magic <= WORD and largest * (magic * odd - (1 << shift)) < 1 << shift:
                # The product is unsigned, so it must not pass for a linear form.
                product = b.pure("mul", (shift_right(b, x, b.constant(first), False), b.constant(magic)), "m")
                return bounded(shift_right(b, product, b.constant(shift), False), x.low // divisor, x.high // divisor)
    return None


def sixth(b: SsaBuilder, x: SsaNode) -> SsaNode:
    """x // 6 for any x from 0. Each 65,536 holds 10,922 sixes, and leaves a remainder small enough to divide."""
    if (quotient := divide(b, x, 6)) is not None:
        return quotient
    high = shift_right(b, x, b.constant(16), False)
    rest = bounded(b.pure("add", (x, scale(b, high, -6 * 10922)), "m"), 0, 0xFFFF + 4 * 0x7FFF)
    return bounded(add(b, sixth(b, rest), scale(b, high, 10922)), 0, x.high // 6)


def assume(b: SsaBuilder, x: SsaNode, low: int = LOWEST, high: int = HIGHEST, zeros: int = 0) -> SsaNode:
    """The same value, with more known about it from here on."""
    if x.op == "constant" or (x.low >= low and x.high <= high and x.zeros >= zeros):
        return x
    node = bounded(b.pure("copy", (x,), "m", data=(low, high, zeros)), x.low, x.high, x.zeros)
    return bounded(node, low, high, zeros)
