"""Seeded scripts and kernels over all the Python that the language reads.

Most are meant to parse. Each risky construct is rare, so that one refusal seldom hides the rest.
"""

import random
from textwrap import indent

GRAPH_PARAMS = (
    'x: R.Tensor(("n",), "float32"), s: R.Tensor((), "float32"), p: R.Prim("int64"), '
    'q: R.Prim("int64"), r: R.Prim("float64"), c: R.Prim("bool"), d: R.Prim("bool")'
)
KERNEL_PARAMS = (
    'A: T.Buffer((4,), "float32"), J: T.Buffer((4,), "int32"), B: T.Buffer((4,), "float32"), '
    "p: T.int32, q: T.int32"
)
HELPERS = """
import math

LIMITS = {0: 5, 2: 7}

def is_small(v):
    return v in (0, 1) or v == -1

def clamp(v, low=-2, high=3):
    if v < low:
        return low
    return high if v > high else v

def both(*flags):
    return all(flag for flag in flags)

def first_over(values, bound):
    found = -1
    for position, value in enumerate(values):
        if value > bound:
            found = position
            break
    return found

def looked_up(v):
    return LIMITS.get(v, 1)

def is_true(flag):
    return flag is True

def guarded(v):
    try:
        return 1 if v == 2 else 0
    finally:
        pass
"""
GRAPH_MACROS = """
@R.macro
def shifted(v, by, flag):
    if flag:
        return v + by
    v = v * 2
    return v
"""
KERNEL_MACROS = """
@T.macro
def put_both(buffer, first, second):
    buffer[0] = first
    buffer[1] = second

@T.macro
def bump(buffer, index):
    old = buffer[index]
    buffer[index] = old + 1
    return old
"""

# For each kind of value: its forms, in which `{kind}` is another value. A form that starts with
# "!" is risky, and rx may well refuse it.
SHARED = {
    "small": ["0", "1", "2", "3"],
    "int": [
        *("{int} + {int}", "{int} - {int}", "{int} * {small}", "{int} // 2", "{int} % 3"),
        *("-{int}", "abs({int})", "min({int}, {int})", "max([{int}, {int}, {int}])"),
        *("{int} if {test} else {int}", "{int} or {int}", "{int} and {int}", "{int} + {bool}"),
        *("sum({int} for _ in range(2))", "sum([{bool}, {bool}])", "int({bool})", "{pair}[1]"),
        *("clamp({int})", "first_over({pair}, {int})", "+{int}", "{int} & 6", "~{int}"),
        *("(12 // p if p else {int})", "divmod({int}, 3)[1]", "len({pair})", "{int} << 1"),
        *("!looked_up({int})", "!guarded({int})", "![{int}, 2].count({int})", "!{pair}[{bool}]"),
        *("!LIMITS[{int}]", "![0, 1, 2].index({int})", "!sorted({pair})[0]", "!{bool} + {bool}"),
        *("!len({{{int}, {int}}})", "!len(f'{{{int}}}')", "!{int} // {int}", "!~{bool}"),
        *("!2 ** {int}", "!round({float})", "int({float})", "![v for v in {pair} if v][0]"),
        *("math.floor({float})", "math.ceil({float})", "math.ceil({int})", "math.floor({bool})"),
    ],
    "float": [
        *("{float} + {float}", "{float} * {int}", "{float} - {bool}", "{float} / 4", "-{float}"),
        *("{float} if {test} else {int}", "{float} or {float}", "max({float}, {float})"),
        *("abs({float})", "float({int})", "{float} // 2", "{float} % 2", "!{int} / 2"),
        "math.sqrt(({int}) ** 2)",
    ],
    "bool": [
        *("{int} < {int}", "{int} == {int}", "{int} != {int}", "{float} >= {int}", "not {test}"),
        *("{int} <= {int} < {int}", "{bool} and {bool}", "{bool} or {bool}", "{bool} == {bool}"),
        *("{int} in ({int}, {int})", "{int} not in [{small}, {int}]", "{int} in LIMITS"),
        *("{pair} == {pair}", "{pair} != {pair}", "{pair} < {pair}", "{pair} >= ({int},)"),
        *("any(v > {int} for v in {pair})", "all([{test}, {test}])", "bool({test})"),
        *("is_small({int})", "both({test}, {test})", "{int} is None", "{bool} ^ {bool}"),
        *("{int} in range(1, 3)", "{pair} in [{pair}, (1, 1)]", "[{int}] == ({int},)"),
        *("{int} in {{1, 2}}", "{int} == None", "{int} != 'a'", "q != 0 and 7 % q == 1"),
        *("!{bool} is True", "!is_true({bool})", "!{{1: {int}}} == {{1: {int}}}"),
    ],
    "test": ["{bool}", "{bool}", "{bool}", "{int}", "{float}"],
    "pair": ["({int}, {int})", "{pair} if {test} else {pair}", "{pair}[::-1]", "({int},) * 2"],
}
GRAPH = {
    "int": ["x.shape[0]", "!len(x)"],
    "float": ["{int} / 2", "float({element})"],
    "bool": [
        *("x.shape == ({small},)", "x.shape[0] in (1, 4)", "all(size == 1 for size in x.shape)"),
        *("x.shape != {tensor}.shape", "bool(R.sum({tensor} > 0) == {small})"),
        *("x[::{step}].shape == x.shape", "not {element} > 0"),
    ],
    "test": [
        *("{element} > {float}", "{element}", "0 <= p < x.shape[0] and x[p] > 0"),
        *("any(x[k] > 2 for k in range(3) if k < 1)", "{element} in (1, 2.5)", "!{tensor} > 0"),
    ],
    "step": ["-1", "2", "q or 1", "p or -2"],
    "element": ["s", "x[0]", "{tensor}[-1]", "R.sum({tensor})", "{element} * {float}"],
    "tensor": [
        *("{tensor} + {tensor}", "{tensor} * {float}", "{int} - {tensor}", "{tensor} * {bool}"),
        *("{tensor} if {test} else {tensor}", "{tensor} + {element}", "-{tensor}", "x / 4"),
        *("R.where({tensor} > {float}, {tensor}, {float})", "R.maximum({tensor}, {int})"),
        *("x + R.sum(x[::{step}][:1])", "x + R.sum({tensor}[x > 1])", "x[::-1]"),
        *(
            "shifted({tensor}, {float}, {bool})",
            'R.match_cast({tensor}, R.Tensor(("n",), "float32"))',
        ),
        *("x + R.sum(x[{int}:{int}])", "({tensor}, {int})[0]", "!x + R.sum(x[x[1:] > 0])"),
        *("!{tensor} or x", "!max({tensor}, {tensor})", "!x[{bool}][0]"),
    ],
}
KERNEL = {
    "index": ["{small}", "{int} % 4"],
    "int": ["J[{index}]", "J[{index}]", "!bump(J, {small})"],
    "float": ["A[{index}]", "B[{index}]", "A[{index}]", "!bump(B, {small})"],
    "test": ["0 <= p < 4 and A[p] > 0", "p < 0 or p > 3 or J[p] == 1"],
}


class Writer:
    """What functions and kernels have in common."""

    def __init__(self, seed, forms, leaves):
        self.random = random.Random(seed)
        kinds = {*SHARED, *forms}
        self.forms = {kind: SHARED.get(kind, []) + forms.get(kind, []) for kind in kinds}
        self.leaves = {
            "int": ["p", "q", "0", "1", "2", "-1", "5"],
            "float": ["0.5", "2.0", "-1.5", "0.0"],
            "bool": ["True", "False", "p > 1", "q == 2"],
            "pair": ["(1, 2)", "(p, 0)"],
        }
        for kind, more in leaves.items():
            self.leaves[kind] = self.leaves.get(kind, []) + more
        self.names = {"int": ["a", "b"], "float": ["f", "g"], "bool": ["h"], "pair": ["t"]}
        self.defined = set()
        self.loops = 0
        self.depth = 0

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, forms):
        is_risky = self.chance(0.015) and any(form[0] == "!" for form in forms)
        return self.random.choice([f for f in forms if (f[0] == "!") == is_risky]).lstrip("!")

    def __getitem__(self, kind):
        """A value of a kind, as `str.format_map` asks for it."""
        known = [name for name in self.names.get(kind, ()) if name in self.defined]
        self.depth += 1
        if kind in self.leaves and (self.depth > 3 or self.chance(0.5)):
            text = self.random.choice(known if known and self.chance(0.6) else self.leaves[kind])
        else:
            text = self.pick(self.forms[kind]).format_map(self)
        self.depth -= 1
        return text if text.isalnum() else f"({text})"

    def block(self, level, length=None):
        count = length or self.random.randint(1, 3)
        return "\n".join(self.statement(level) for _ in range(count))

    def nested(self, level, *names, is_loop=False):
        defined, self.defined = self.defined, {*self.defined, *names}
        self.loops += is_loop
        text = self.block(level + 1)
        self.loops -= is_loop
        self.defined = self.defined if self.chance(0.003) else defined
        return indent(text, "    ")

    def statement(self, level):
        choice = self.random.random()
        if level < 3 and choice < 0.22:
            return self.branch(level)
        if level < 2 and choice < 0.34:
            return self.loop(level)
        if level and choice < 0.44:
            jumps = [self.leave()] + ["break", "continue"] * bool(self.loops)
            return f"if {self['test']}:\n    {self.random.choice(jumps)}"
        if choice < 0.75:
            return self.assignment()
        return self.special(level)

    def branch(self, level):
        text = f"if {self['test']}:\n{self.nested(level)}"
        if self.chance(0.2):
            text += f"\nelif {self['test']}:\n{self.nested(level)}"
        if self.chance(0.3):
            return f"{text}\nelse:\n{self.nested(level)}"
        if self.chance(0.2):  # A name that is new in both arms.
            kind, name = self.target()
            text = (
                f"if {self['test']}:\n    {name} = {self[kind]}\nelse:\n    {name} = {self[kind]}"
            )
            self.defined.add(name)
        return text

    def target(self):
        kind = self.random.choice(list(self.names))
        return kind, self.random.choice(self.names[kind][:2])

    def assignment(self):
        kind, name = self.target()
        other, value = self.random.choice(self.names[kind][:2]), self[kind]
        forms = [f"{name} = {value}"] * 4 + [f"{name} = {other} = {value}"]
        forms += [f"{name}, {other} = {value}, {self[kind]}"]
        if kind == "float":
            forms += [f"{name} = {self['int']}"]
        if kind == "int":
            forms += [f"{name}, {other} = {self['pair']}", f"{name}, *_ = {self['pair']}"]
        if name in self.defined and kind not in ("bool", "pair"):
            forms += [f"{name} {sign}= {value}" for sign in "+-"] * 2
        text = self.random.choice(forms)
        self.defined.add(name)
        return text

    def closure(self):
        """A helper that is defined, then what it reads changes, then it is called."""
        kind, name = self.target()
        start = f"{name} = {self[kind]}"
        self.defined.add(name)
        definition = self.random.choice(
            [
                f"def get():\n    return {name}",
                f"get = lambda: {name}",
                f"def get(kept={name}):\n    return kept",
                f"get = [lambda v=v: v for v in [{name}]][0]",
                f"lazy = ({name} for _ in range(1))\nget = lambda: list(lazy)[0]",
            ]
        )
        change = self.random.choice(["", f"if {self['test']}:\n    "]) + f"{name} = {self[kind]}"
        return (
            f"{start}\n{definition}\n{change}\n{self.random.choice(self.names[kind][:2])} = get()"
        )

    def aliased_list(self):
        change = self.random.choice(["items += [{int}]", "items.append({int})", "items[0] = {int}"])
        guard = "if {test}:\n    " if self.chance(0.03) else ""
        text = f"items = [{{int}}]\nalias = items\n{guard}{change}\nb = sum(alias) + len(alias)"
        text = text.format_map(self)
        self.defined.add("b")
        return text


class FunctionWriter(Writer):
    def __init__(self, seed):
        leaves = {"tensor": ["x"], "float": ["r"], "bool": ["c", "d"], "element": ["s"]}
        super().__init__(seed, GRAPH, leaves)
        self.names |= {"tensor": ["y", "z"], "int": ["a", "b", "i"]}
        self.result = self.random.choice(["{tensor}", "{tensor}, {int}, {bool}", "{float}"])

    def leave(self):
        return "return " + self.result.format_map(self)

    def loop(self, level):
        items = self.random.choice(["range(2)", "range(3)", "[2, 0]", self["pair"]])
        text = f"for i in {items}:\n{self.nested(level, 'i', is_loop=True)}"
        return f"{text}\nelse:\n{self.nested(level)}" if self.chance(0.15) else text

    def special(self, level):
        choice = self.random.randrange(6)
        if choice < 2:
            return [self.closure, self.aliased_list][choice]()
        kept = "y, z" if self.chance(0.95) else "z"
        text = [
            "with R.dataflow():\n    y = x + 1\n    z = y * 2\n    y = y - z\n    R.output(KEPT)",
            "both_ = ({tensor}, {float})\nif {test}:\n    both_ = ({tensor}, {int})\ny = both_[0] * both_[1]",
            "parts = []\nfor v in range(2):\n    parts.append({tensor})\ny = x + R.sum(R.concat(parts))",
            "mode = 'a'\nif {test}:\n    mode = MODE\ny = x if mode == 'a' else -x",
        ][choice - 2]
        text = text.replace("KEPT", kept).replace("MODE", "'b'" if self.chance(0.05) else "'a'")
        text = text.format_map(self)
        self.defined.add("y")
        return text

    def text(self):
        body = self.block(0, self.random.randint(2, 6))
        self.result = self.result.replace("{tensor}", "{tensor} + " + self.everything(), 1)
        body += "\n" + self.leave()
        return f"{HELPERS}{GRAPH_MACROS}\n@R.function\ndef main({GRAPH_PARAMS}):\n{indent(body, '    ')}\n"

    def everything(self):
        names = sorted(self.defined - {"i"})
        return " + ".join(["x", *("t[0] - t[1]" if name == "t" else name for name in names)])


class KernelWriter(Writer):
    def __init__(self, seed):
        super().__init__(seed, KERNEL, {})
        self.names["int"] = ["a", "b", "i"]

    def leave(self):
        return "return"

    def loop(self, level):
        if self.chance(0.15):
            start = f"turns{level} = 0\nwhile turns{level} < 3 and {self['test']}:"
            return f"{start}\n    turns{level} += 1\n{self.nested(level, is_loop=True)}"
        items = ["range(4)", "range(3, -1, -1)", "range({int} % 4)", "range(J[0] % 3, 4, 2)"]
        items += ["range(p, q, q - p > 0 and 2 or -1)", "range(3, 0, q or -2)", "!{pair}"]
        heading = f"for i in {self.pick(items).format_map(self)}:"
        body = self.nested(level, "i", is_loop=True)
        self.defined -= set() if self.chance(0.05) else {"i"}
        return f"{heading}\n{body}"

    def special(self, level):
        if self.chance(0.15):
            return self.random.choice([self.closure, self.aliased_list])()
        forms = [
            *("B[{index}] = {float}", "B[{index}] += {int}", "J[{index}] = {int} % 7"),
            *("B[0] = B[1] = B[0] + {float}", "B[{index}], B[{index}] = {float}, {float}"),
            *("A[0], A[1] = A[1], A[0]", "J[0], B[J[0] % 4] = {int} % 4, {float}"),
            *("put_both(B, B[1], B[0])", "put_both(A, {float}, {float})", "B[3] = {bool}"),
            "held = ({float}, [A[1]])\nA[1] = A[0] = 7.0\nB[2] = held[0] + held[1][0]",
            "for v in (A[0], A[1]):\n    A[1] = v + 1\n    B[1] += v",
        ]
        return self.random.choice(forms).format_map(self)

    def text(self):
        body = self.block(0, self.random.randint(2, 6))
        for position, name in enumerate(sorted(self.defined - {"i"})):
            body += f"\nB[{position % 4}] += {'t[0] - t[1]' if name == 't' else name}"
        return f"{HELPERS}{KERNEL_MACROS}\n@T.prim_func\ndef main({KERNEL_PARAMS}):\n{indent(body, '    ')}\n"
