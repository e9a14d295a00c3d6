"""Random kernels, and a way to run the same text as ordinary Python on NumPy scalars."""

import numpy as np

SIZE = 96
DTYPES = {"f": np.float32, "h": np.float16, "i": np.int32, "u": np.uint32}
NAMES = {kind: dtype.__name__ for kind, dtype in DTYPES.items()}
SIGNATURE = (
    "def k(of: InOut[float32], oh: InOut[float16], oi: InOut[int32], xf: In[float32], xh: In[float16], "
    "xi: In[int32], n: int32, s: float32):"
)
HELPERS = """
def pick(a, b, t):
    if t:
        return a
    return b
def steps(x):
    count = int32(0)
    while x > 1 and count < 5:
        x = x // int32(2)
        count += 1
    return count
"""
PYTHON = {
    **{dtype.__name__: (lambda x, dtype=dtype: np.array(x).astype(dtype)[()]) for dtype in DTYPES.values()},
    "where": lambda test, a, b: a if test else b,
    "min": np.minimum,
    "max": np.maximum,
    "floor": np.floor,
    "sqrt": np.sqrt,
    "range": lambda *bounds: map(np.int32, range(*bounds)),
    "parallel": lambda *bounds: map(np.int32, range(*bounds)),
}


def arguments(rng):
    def floats(dtype):
        return (rng.integers(-64, 65, SIZE) / 16).astype(dtype)

    def integers():
        return (rng.integers(-(2**31), 2**31, SIZE) >> rng.integers(0, 32, SIZE)).astype(np.int32)

    arrays = [floats(np.float32), floats(np.float16), integers(), floats(np.float32), floats(np.float16), integers()]
    return [*arrays, np.int32(rng.integers(0, 25)), np.float32(rng.integers(-8, 9) / 4)]


def run_as_python(text, values, names=PYTHON):
    namespace = dict(names)
    exec(text.replace(SIGNATURE, "def k(of, oh, oi, xf, xh, xi, n, s):"), namespace)
    # Integers wrap on both sides. Floats are clamped wherever they are kept, so they stay in IEEE's range.
    with np.errstate(over="ignore", divide="ignore", under="ignore"):
        namespace["k"](*values)


class Writer:
    def __init__(self, rng):
        self.rng, self.lines, self.count = rng, [], 0
        self.variables = {"f": ["s"], "h": [], "i": [], "u": []}
        self.indices = []  # loop variables, each from 0 to 24
        self.own = None  # inside a loop of independent passes: the one element that a pass may use

    def choose(self, *options):
        return options[self.rng.integers(len(options))]

    def constant(self, kind):
        if kind in "fh":
            return f"{NAMES[kind]}({self.rng.integers(-12, 13) / 4})"
        value = self.choose(0, 1, 2, 3, 6, 7, 8, 100, 4095, 4096, 40000, 65536, 1 << 20, 123456789, 0x7FFFFFFF)
        return f"{NAMES[kind]}({value * self.choose(1, 1, -1 if kind == 'i' else 1)})"

    def index(self):
        offset = self.rng.integers(0, 9)
        if not self.indices or self.rng.random() < 0.15:
            return self.choose(str(offset), f"n + {offset}", f"{self.expression('i', 1)} & 63")
        i, j = self.choose(*self.indices), self.choose(*self.indices)
        return self.choose(
            i, f"{i} + {offset}", f"{i} + n", f"2 * {i} + {j}", f"80 - 3 * {i}", f"{i} // 3", f"{i} * {j} % 7"
        )

    def leaf(self, kind):
        options = [lambda: self.constant(kind)]
        options += [lambda: self.choose(*self.variables[kind])] * 3 * bool(self.variables[kind])
        if kind != "u":
            options += [lambda: f"x{kind}[{self.index()}]"] * 2 + [lambda: f"o{kind}[{self.own or self.index()}]"]
        if kind == "i":
            options.append(lambda: self.choose("n", *self.indices))
        return self.choose(*options)()

    def test(self, depth):
        kind = self.choose(*"fhiiu")
        simple = f"{self.expression(kind, depth)} {self.choose('<', '<=', '==', '!=', '>', '>=')} {self.leaf(kind)}"
        if depth and self.rng.random() < 0.3:
            return f"({simple}) {self.choose('and', 'or', '&', '|', '^', 'and not')} ({self.test(depth - 1)})"
        return simple

    def expression(self, kind, depth):
        if depth == 0 or self.rng.random() < 0.15:
            return self.leaf(kind)
        if kind in "fh":
            forms = [
                "{a} + {b}",
                "{a} - {b}",
                "{a} * {c}",
                "{a} + {b}",
                "-{a}",
                "abs({a})",
                "floor({a})",
                "sqrt(abs({a}))",
            ]
            forms += ["{a} / (abs({b}) + 1)", "min(max({a}, {T}(-3)), {T}(3)) * {b}", "{T}({i} % 9)", "{T}({t})"]
            forms.append("float32({h})" if kind == "f" else "float16(min(max({f}, float32(-9)), float32(9)))")
        else:
            forms = [f"{{a}} {op} {{{second}}}" for op in ("+", "-", "*", "&", "|", "^", "//", "%") for second in "bc"]
            forms += ["{a} << ({b} & 31)", "{a} >> ({b} & 31)", "{a} >> 3", "~{a}", "-{a}", "abs({a})", "{T}({t})"]
            forms += (
                ["int32({u})", "int32(min(max({f}, float32(-99)), float32(99)))"] if kind == "i" else ["uint32({i})"]
            )
            forms += ["steps({a})"] * (kind == "i")
        forms += [
            "min({a}, {b})",
            "max({a}, {b})",
            "where({t}, {a}, {b})",
            "{a} if {t} else {b}",
            "pick({a}, {b}, {t})",
        ]
        return f"({self.choose(*forms).format_map(_Operands(self, kind, depth - 1))})"

    def kept(self, kind):
        text = self.expression(kind, self.rng.integers(1, 4))
        return f"min(max({text}, {NAMES[kind]}(-50)), {NAMES[kind]}(50))" if kind in "fh" else text

    def write(self, depth, text):
        self.lines.append("    " * (depth + 1) + text)

    def new_variable(self, depth):
        kind, self.count = self.choose(*"ffhiiu"), self.count + 1
        self.write(depth, f"v{self.count} = {self.kept(kind)}")
        self.variables[kind].append(f"v{self.count}")

    def block(self, depth, in_loop, length):
        saved = {kind: list(names) for kind, names in self.variables.items()}
        for _ in range(length):
            self.statement(depth, in_loop)
        self.variables = saved

    def statement(self, depth, in_loop):
        luck, kind = self.rng.random(), self.choose(*"fhi")
        if luck < 0.15:
            self.new_variable(depth)
        elif luck < 0.35 and self.variables[kind] and not self.own:
            self.write(depth, f"{self.choose(*self.variables[kind])} = {self.kept(kind)}")
        elif luck < 0.65 or depth > 2:
            self.write(depth, f"o{kind}[{self.own or self.index()}] = {self.kept(kind)}")
        elif luck < 0.77:
            self.write(depth, f"if {self.test(1)}:")
            self.block(depth + 1, in_loop, self.rng.integers(1, 3))
            if in_loop and self.rng.random() < 0.4:
                self.write(depth + 1, self.choose("continue", *["break", "break", "return"] * (not self.own)))
            if self.rng.random() < 0.5:
                self.write(depth, "else:")
                self.block(depth + 1, in_loop, 1)
        else:
            self.loop(depth, "range")

    def loop(self, depth, function, is_independent=False):
        self.count += 1
        name, bounds = f"i{self.count}", ["n", "n", "3", "7", "24", "1, n", "2, 23", "n // 2, n"]
        bounds += [] if is_independent and self.rng.random() < 0.8 else ["n, 0, -1", "0, n, 3", "20, 3, -4"]
        self.write(depth, f"for {name} in {function}({self.choose(*bounds)}):")
        self.indices.append(name)
        if is_independent:
            self.own = self.choose(name, name, f"{name} + 1", f"{name} + 4", f"2 * {name}", f"{name} + n")
            kind = self.choose(*"fh")
            self.write(depth + 1, f"o{kind}[{self.own}] = {self.kept(kind)}")
        self.block(depth + 1, True, self.rng.integers(not is_independent, 2 if is_independent else 4))
        self.own = None if is_independent else self.own
        self.indices.pop()

    def text(self):
        return "\n".join([HELPERS, SIGNATURE, *self.lines]) + "\n"


class _Operands:
    def __init__(self, writer, kind, depth):
        self.writer, self.kind, self.depth = writer, kind, depth

    def __getitem__(self, key):
        if key in "Tc":
            return NAMES[self.kind] if key == "T" else self.writer.constant(self.kind)
        if key == "t":
            return f"({self.writer.test(self.depth)})"
        return self.writer.expression(self.kind if key in "ab" else key, self.depth)


def serial_program(rng):
    """Any control flow, and sometimes many more variables than there are registers."""
    writer = Writer(rng)
    for _ in range(writer.choose(3, 6, 24)):
        writer.new_variable(0)
    writer.block(0, False, 5)
    for position, (kind, name) in enumerate((kind, name) for kind, names in writer.variables.items() for name in names):
        writer.write(0, f"o{kind.replace('u', 'i')}[{SIZE - 1 - position}] = {'int32' * (kind == 'u')}({name})")
    return writer.text()


def parallel_program(rng):
    """Loops of independent passes, which are marked so or left for the compiler to find."""
    writer = Writer(rng)
    function = writer.choose("parallel", "range")
    for _ in range(rng.integers(1, 4)):
        writer.loop(0, function, is_independent=True)
    return writer.text()


VECTORS = {"f32v2": ("f", 2), "f32v4": ("f", 4), "f16v2": ("h", 2), "f16v4": ("h", 4), "i32v2": ("i", 2)}
VECTORS |= {"i32v4": ("i", 4)}


def run_vectors_as_python(text, values):
    def maker(kind, lanes):
        return lambda *pieces: np.broadcast_to(np.hstack(pieces).astype(DTYPES[kind]), lanes).copy()

    names = PYTHON | {name: maker(*shape) for name, shape in VECTORS.items()} | {"where": np.where}
    for name, (_, lanes) in VECTORS.items():
        text = text.replace(f".view({name})", f".reshape(-1, {lanes}).copy()").replace(".copy()[i] =", "[i] =")
    run_as_python(text, values, names)


class _VectorWriter(Writer):
    def vector(self, name, depth):
        (kind, lanes), pick = VECTORS[name], self.choose
        if depth == 0:
            load = f"x{kind}.view({name})[{pick('i', 'i + 3', '2', '23 - i')}]"
            return pick(load, load, f"{name}({self.constant(kind)})", f"{name}(x{kind}[i])", f"a_{name}")

        def of(other=name):
            return self.vector(other, depth - 1)

        peer = pick(*(each for each, shape in VECTORS.items() if shape[1] == lanes))
        pair, quad = name[:4] + "2", name[:4] + "4"
        forms = [
            lambda: f"{of()} {pick('+', '-')} {of()}",
            lambda: f"{of()} {pick('+', '-', '*')} {pick(self.constant(kind), f'x{kind}[n]')}",
            lambda: f"{self.constant(kind)} - abs({of()})",
            lambda: f"{pick('min', 'max')}({of()}, -{of()})",
            lambda: f"where(({of(peer)} < {of(peer)}) {pick('&', '|', '^')} ~({of()} >= 1), {of()}, {of()})",
            lambda: f"{name}({of(peer)} != {of(peer)})",
            lambda: f"{name}(min(max({of(peer)}, -20), 20))",
            lambda: f"{name}({', '.join(f'{of()}[{self.rng.integers(lanes)}]' for _ in range(lanes))})",
            lambda: f"{quad}({of(pair)}, {of(pair)})" if lanes == 4 else f"{of(quad)}[{pick('0:2', '1:3', '2:')}]",
        ]
        return f"({pick(*forms)()})"


def vector_program(rng):
    """Explicit vectors of every type, with one of each carried round the loop."""
    writer = _VectorWriter(rng)
    for name, (kind, _) in VECTORS.items():
        writer.write(0, f"a_{name} = {name}({writer.constant(kind)})")
    writer.write(0, f"for i in range({writer.choose('n // 2', '12', '2')}):")
    for _ in range(rng.integers(1, 4)):
        name = writer.choose(*VECTORS)
        target = writer.choose(f"a_{name}", *[f"o{VECTORS[name][0]}.view({name})[i]"] * 2)
        writer.write(1, f"{target} = min(max({writer.vector(name, rng.integers(1, 4))}, -50), 50)")
    for position, (name, (kind, lanes)) in enumerate(VECTORS.items()):
        writer.write(0, f"i = {(SIZE - 4 - 4 * position) // lanes}; o{kind}.view({name})[i] = a_{name}")
    return writer.text()
