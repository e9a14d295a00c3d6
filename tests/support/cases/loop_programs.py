"""Random loops of the kinds that the compiler's tactics act on. They must equal NumPy's float32 exactly."""

import numpy as np

SIZE = 1500
SIGNATURE = "def k(a: InOut[float32], b: InOut[float32], t: InOut[int32], x: In[float32], p: In[int32], n: int32):"


def arguments(rng):
    a, b, x = (rng.integers(-32, 33, (3, SIZE)) / 8).astype(np.float32)
    if rng.random() < 0.5:  # so that neighbours often agree about a test
        x = np.repeat(x[: SIZE // 5], 5)
    t, p = rng.integers(0, 12, (2, SIZE), np.int32)
    return [a, b, t, x, p, int(rng.integers(0, 15))]


def run_as_python(text, values):
    names = {"parallel": range, "where": lambda test, a, b: np.float32(a if test else b), "float32": np.float32}
    names["all_max"] = lambda value: value
    exec(text.replace(SIGNATURE, "def k(a, b, t, x, p, n):"), names)
    names["k"](*values)


class Writer:
    def __init__(self, rng):
        self.rng = rng

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def formula(self, leaves, depth):
        if depth == 0:
            return self.pick(*leaves)
        a, b = self.formula(leaves, depth - 1), self.formula(leaves, self.rng.integers(depth))
        forms = [
            f"{a} + {b}",
            f"{a} - {b}",
            f"{a} * {self.rng.integers(1, 9) / 4}",
            f"{a} + {b} * {self.pick(*leaves)}",
        ]
        return f"({self.pick(*forms, *forms, f'min({a}, {b})', f'abs({a}) - {b}')})"

    def stencil(self):
        width = self.pick("20", "21", "n + 18", "18")
        leaves = [f"x[c + {offset}]" for offset in self.rng.choice([0, 0, -1, 1, -2, 2, 20, -20, 401], 6)]
        leaves += ["(x[c - 1] + x[c + 1])", "x[c]"] * self.pick(0, 1)
        lines = [
            f"c = 30 + y * ({width}) + i",
            *(f"v{k} = {self.formula(leaves, 2)}" for k in range(self.pick(1, 2, 5))),
        ]
        leaves += [line.split()[0] for line in lines[1:]]
        stores = ["a[c]", "b[c + 1]", "a[c + 500]", "b[c + 600]"][: self.pick(1, 2, 4)]
        if self.rng.random() < 0.5:
            lines.insert(self.pick(1, len(lines)), f"wall = {self.pick('x[c + 7] > 0', 'p[c] < 6')}")
            lines += [f"{store} = where(wall, {self.pick(*leaves)}, {self.formula(leaves, 1)})" for store in stores * 2]
        else:
            lines += [f"{store} = {self.formula([*leaves, store], 2)}" for store in stores]
        bounds = self.pick("16", "1, 17", "1, 16", "n", "1, n")
        if self.rng.random() < 0.25:
            return ["y = 1", f"for i in parallel({self.pick('1, 90', '7 * n')}):", *indented(lines)]
        return [f"for y in {self.pick('parallel', 'range')}(7):", f" for i in range({bounds}):", *indented(lines, 2)]

    def particles(self):
        totals = [f"s{k}" for k in range(self.pick(1, 2, 3))]
        leaves = ["own", "x[j]", "x[100 + 3 * j]", "x[p[j]]", "x[i]"]
        inner = [f"d{k} = {self.formula(leaves, 1)}" for k in range(3)]
        sums = [f"{total} {self.pick('+=', '+=', '-=')} {self.formula(['d0', 'd1', 'd2'], 1)}" for total in totals]
        shape = self.pick("plain", "plain", "skip", "cut", "store", "near", "near")
        if shape == "skip":
            inner = [f"if {self.pick('j == i', 'own < x[j]')}:", " continue", *inner, *sums]
        elif shape == "near":
            steps = [f"d{self.pick(1, 2, 3)} = {self.formula(['d0', 'd1'], 1)}" for _ in range(self.pick(0, 1, 4))]
            inner += [
                f"if {self.pick('d0 > 0', 'own > 0', 'p[j] < 4')}:",
                *self.pick([], [" pass", "else:"], [" d1 = d0", "else:"]),
            ]
            inner += indented([*steps, *sums])
        elif shape == "plain":
            inner += sums
        else:
            other = ["else:", f" {totals[0]} = {totals[0]} * 0.5 + x[j + 1]"] if self.rng.random() < 0.5 else []
            store = [" b[i] = d1"] if shape == "store" else []
            inner += [
                f"if d0 > 0 {self.pick('', 'and j != i')}:",
                " d2 = d1 + x[j + 9]",
                *indented(sums),
                *store,
                *other,
            ]
        place = self.pick("{k} * 40 + i", "3 * i + {k}", "{k} * n + i")
        count = "n" if "n" in place else self.pick("n", "24", "1, 14")
        return [
            f"for i in {self.pick('parallel', 'parallel', 'range')}({count}):",
            " own = x[200 + i]",
            f" {' = '.join(totals)} = float32({self.pick(0, 1.5)})",
            f" for j in range({self.pick('n', '12', '1, 11', 'p[0], p[1] + 3', 'p[i], p[i + 1]')}):",
            *indented(inner, 2),
            *(f" a[{place.format(k=k)}] = {total}" for k, total in enumerate(totals)),
        ]

    def table(self):
        width = self.pick("20", "n + 3")
        name, source = self.pick(("t", "p"), ("a", "x"))
        cells = [f"{name}[c {offset}]" for offset in ("- 1", "- 2", f"- ({width})", f"- ({width}) - 1", "+ 1", "")]
        cells = [self.pick(*cells) for _ in range(3)]
        cost = f"1 if p[i] == p[j] else {self.pick(0, 2, 5)}"
        lines = [
            f"c = 40 + i * ({width}) + j",
            f"{name}[c] = min({cells[0]} + 1, {cells[1]} + {source}[j]) - ({cost})",
            self.pick("pass", f"{name}[c + {self.pick(1, 2, 300)}] = {cells[2]}", f"{name}[c + 700] = {name}[c]"),
        ]
        bounds = self.pick("n", "17", "p[i], p[i + 1] + 2", "n, 0, -1")
        return ["for i in range(5):", f" for j in range({bounds}):", *indented(lines, 2)]

    def update(self):
        """A sum of products that each pass stores, and maybe the largest of them."""
        leaves = ["x[c]", "x[c - 1]", "x[c + 1]", "x[c + 20]", "b[c]", "a[c]"]
        scales = ["0.75", "x[3]", "x[y]", "-2", "b[c]"]
        value = self.formula(leaves, self.pick(0, 1))
        for _ in range(self.pick(1, 2, 4)):
            value += f" {self.pick('+', '+', '-')} {self.pick(*scales)} * {self.formula(leaves, self.pick(0, 1))}"
        has_top = self.rng.random() < 0.3
        return [
            "top = float32(0)",
            f"for y in parallel({self.pick('7', 'n', '1, 14')}):",
            f" for i in range({self.pick('18', '1, 17', 'n', '2, n', '9', 'p[y] + 1')}):",
            "  c = 30 + y * 20 + i",
            f"  v = {value}",
            "  a[c] = v",
            *(["  top = max(top, v)", "b[1400] = all_max(top)"] if has_top else []),
        ]

    def counting(self):
        """Integers, with picks and branches."""
        cells = ["p[c]", "p[c + 1]", "p[c - 1]", "p[c + 20]", "i"]
        left, right, other = (self.pick(*cells) for _ in range(3))
        test = f"{left} {self.pick('==', '<', '>', '!=')} {self.pick(right, '5')}"
        body = self.pick(
            [f"t[c] = {other} + ({self.pick(0, 1, 2)} if {test} else {self.pick(0, -1, 70000)})"],
            [f"v = {other}", f"t[c] = v + {self.pick(2, 1)} if {test} else v - 1"],
            [f"v, w = {left}, {right}", f"if w {self.pick('<', '>', '>=')} v: v = w", f"t[c] = v + {other}"],
            [f"a[c] = x[c] + ({self.pick(0.0, 1.5)} if {test} else {self.pick(0.0, -2.0)})"],
            [f"if {test}: continue", f"t[c] += {other}"],
            [f"v = {left}", f"while v > {self.pick(right, '3')}: v -= 2", "t[c] = v"],
        )
        if self.rng.random() < 0.4:
            return [f"for i in parallel({self.pick('1, 98', '9 * n', '99, 0, -2')}):", " c = 30 + i", *indented(body)]
        outer = f"for y in {self.pick('parallel', 'range')}({self.pick('13', 'n')}):"
        return [
            outer,
            f" for i in range({self.pick('17', 'n', '1, 19, 2')}):",
            "  c = 30 + y * 20 + i",
            *indented(body, 2),
        ]

    def racing(self):
        """A loop whose passes often meet, and often only just keep apart."""
        row = self.pick("i", "i", "2 * i", "i // 2", "(13 - i)", "i % 3", "i // (n + 1)", "i * (i + 1) // 4")
        width = self.pick("n", "(n + 1)", "m", "4", "5", "1")
        column = self.pick("j", "j", "2 * j", "n * j", "12 * j", "0", "i % (n + 1)", "j + i", "min(j, 2)")
        shifts = ("0", "0", "1", "-1", width, f"-{width}", "m", "n", "60", "10 * n")
        places = [f"200 + ({row}) * {width} + {column} + {self.pick(*shifts)}" for _ in range(2)]
        if self.rng.random() < 0.2:
            places[1] = f"200 + {self.pick('m', 'j', 'n - i', 'm * n + j')}"
        test = self.pick("True", "True", "(i + j) % 2", "i != m", "j < m", "i == 2", "j >= i", "i > 1 and j != n")
        loop = self.pick("parallel", "parallel", "range")  # the compiler shares a range too, if it can
        store = self.pick(
            f"t[{places[0]}] = (t[{places[1]}] * 3 + i) & 1023",
            f"a[{places[0]}] = (a[{places[1]}] + x[i]) * 0.5 + x[j] * 0.25",
        )
        return [
            "m = p[0]",
            f"for i in {loop}({self.pick('n', '9', '1, n', 'm + 4, 9', '0, n, 2', 'min(n, 8)')}):",
            f" for j in range({self.pick('n', '4', 'm', 'i', '1, n - 1', 'i % 2, n, 2', '1')}):",
            f"  if {test}:",
            f"   {store}",
        ]


def racing_program(rng):
    return "\n".join([SIGNATURE, *indented(Writer(rng).racing())]) + "\n"


def indented(lines, depth=1):
    return [" " * depth + line for line in lines]


def program(rng):
    writer = Writer(rng)
    lines = writer.pick(
        writer.stencil, writer.particles, writer.particles, writer.table, writer.update, writer.counting
    )()
    return "\n".join([SIGNATURE, *indented(lines)]) + "\n"
