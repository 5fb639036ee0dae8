"""Short scripts that ask for too much, each with words from the message that refuses it."""

from textwrap import indent

from support.scripts import MATRIX


def graph(body, before=""):
    body = indent(f"{body}\nreturn x", "    ")
    return f"{before}\n@R.function\ndef f({MATRIX}, c: R.Prim('bool')):\n{body}\n"


def kernel(body):
    return f"@T.prim_func\ndef f(A: T.Buffer((4,), 'int32'), n: T.int32):\n{indent(body, '    ')}\n"


def repeated(first, step, last="", times=100):
    return f"{first}\nfor _ in range({times}):\n    {step}\n{last}"


def sized(dimension):
    return f"y = R.zeros(({dimension},), 'int8')"


def in_a_long_loop(step, value="[0.5] * 10**5"):
    return graph(repeated(f"a = {value}", step, times=10**5))


NESTED = repeated("a = [1]", "a = [0, a, a]")
BITS, ITEMS, STEPS, DEEP, OPERATIONS = "bits", "items", "unroll", "nested too deeply", "operations"
IN_ALL, CONVERTS = "items in all", "would convert"

OVERSIZED = {
    "power": (graph(sized("9**9**9")), BITS),
    "power in a string": (graph("y: R.Tensor(('9**9**9',)) = x"), BITS),
    "power of a constant": (graph(sized("N"), "N = 9**9**9"), BITS),
    "power of a float": (graph("k = 9.0**9**9"), "range"),
    "shift": (graph("k = 1 << 10**12"), BITS),
    "squaring": (graph(repeated("k = 3", "k *= k")), BITS),
    "rounding": (graph("k = round(1, -10**9)"), BITS),
    "long literal": (graph(f"k = 0x{'f' * 10**6}\nk = k // (k >> 2000000)"), BITS),
    "parsed integer": (graph("k = int('f' * 10**5, 16)\nk = divmod(k, k >> 200000)"), BITS),
    "repeated list": (graph("a = [0] * 10**10"), ITEMS),
    "repeated string": (graph("a = 10**10 * 'a'"), ITEMS),
    "repeated bytes": (graph("a = b'a' * 10**10"), ITEMS),
    "formatted bytes": (graph("a = b'%9999999999d' % 1"), "format"),
    "repeated rows": (graph("a = R.const([[0] * 10**5] * 10**5)"), ITEMS),
    "repeated later rows": (graph("a = R.const([0, [0] * 10**5] * 10**5)"), ITEMS),
    "doubled string": (graph(repeated("a = 'a'", "a += a")), ITEMS),
    "doubled f-string": (graph(repeated("a = 'a'", "a = f'{a}{a}'")), ITEMS),
    "doubled tuple": (graph(repeated("a = (1,)", "a = (*a, *a)")), STEPS),
    "doubled slice": (graph(repeated("a = [1]", "a[:0] = a")), ITEMS),
    "doubled sum": (graph(repeated("a = [1]", "a = sum([a, a], [])")), ITEMS),
    "sum of lists": (graph("a = sum([[0]] * 10**5, [])"), ITEMS),
    "tree of lists": (graph(NESTED + "y = R.const(a)"), ITEMS),
    "tree in an f-string": (graph(NESTED + "s = f'{a}'"), ITEMS),
    "tree by append": (
        graph(repeated("a = [1]", "b = []; b.append(a); b.append(a); a = b", "s = f'{a}'")),
        ITEMS,
    ),
    "tree by item": (
        graph(repeated("a = [1]", "b = [0, 0]; b[0] = a; b[1] = a; a = b", "s = f'{a}'")),
        ITEMS,
    ),
    "tree of dicts": (graph(repeated("a = {}", "a = {0: a, 1: a}", "s = f'{a}'")), ITEMS),
    "tree of keys": (graph(repeated("a = (1,)", "a = (a, a)", "s = {a: 1}")), ITEMS),
    "tree of values": (graph(repeated("a = x", "a = (a, a)")), ITEMS),
    "tree of annotations": (
        graph(repeated("a = R.Object", "a = R.Tuple(a, a)", "y = R.match_cast(x, a)")),
        ITEMS,
    ),
    "list in itself": (graph("a = [0]\na[0] = a\nb = a * 2"), DEEP),
    "growing list": (graph("a = [0]\nfor k in a:\n    a.append(k)"), STEPS),
    "wide format": (graph("a = [f'{0:999999}' for _ in range(10**5)]"), IN_ALL),
    "many large lists": (graph("a = [[0] * 10**6 for _ in range(10**5)]"), IN_ALL),
    "many large sums": (graph("for _ in range(10**5):\n    k = sum(range(9 * 10**5))"), IN_ALL),
    "constant in a loop": (in_a_long_loop("y = R.const(a)"), CONVERTS),
    "text in a loop": (in_a_long_loop("y = R.str(a)", "'a' * 10**6"), CONVERTS),
    "loop": (graph("for _ in range(10**9):\n    x = x + x"), STEPS),
    "loop past int64": (graph("for _ in range(10**30):\n    x = x + x"), STEPS),
    "nested loops": (graph("for i in range(1000):\n  for j in range(1000):\n    x = x + x"), STEPS),
    "loop over pairs": (graph("for i, j in enumerate(range(9 * 10**5)):\n    x = x + x"), STEPS),
    "loop over a string": (graph("for i in 'a' * 10**6:\n    x = x + x"), STEPS),
    "loop in a helper": (
        graph("for _ in range(10**5):\n    g()", "def g():\n  for _ in range(10**5): pass"),
        STEPS,
    ),
    "loop at the top": (graph(sized("N"), "N = len([0 for _ in range(10**9)])"), STEPS),
    "comprehensions": (graph("a = [[0 for i in range(10**4)] for j in range(10**4)]"), STEPS),
    "list of a range": (graph("a = list(range(10**10))"), ITEMS),
    "reversed range": (graph("a = list(reversed(range(10**10)))"), ITEMS),
    "range by keyword": (graph("a = list(enumerate(iterable=range(10**10)))"), ITEMS),
    "range as a key": (graph("a = max([range(10**10)], key=sum)"), ITEMS),
    "many searches": (graph("a = [0] * 10**5\nfor _ in a:\n    k = 1 in a"), IN_ALL),
    "search in a range": (graph("a = 0.5 in range(10**12)"), ITEMS),
    "starred range": (graph("a = [*range(10**10)]"), STEPS),
    "unpacked range": (graph("a, b = range(10**10)"), STEPS),
    "range as a constant": (graph("a = R.const(range(10**10))"), ITEMS),
    "range as a shape": (graph("a = R.shape(range(10**10))"), ITEMS),
    "range in a list": (graph("a = R.const([range(10**10)])"), ITEMS),
    "endless helper": (graph("g(1)", "def g(k): return g(k)"), DEEP),
    "endless macro": (graph("g(x)", "@R.macro\ndef g(x):\n  y = x + x\n  g(y)"), DEEP),
    "forking helper": (graph("g(50)", "def g(k): return k and g(k - 1) + g(k - 1)"), STEPS),
    "forking macro": (
        graph(
            "g(x, 40)",
            "@R.macro\ndef g(x, k):\n  y = x + x\n  if k:\n    g(y, k - 1)\n    g(y, k - 1)",
        ),
        STEPS,
    ),
    "parentheses": (graph("y = " + "(" * 10**4 + "x" + ")" * 10**4), "nested"),
    "signs": (graph("y = " + "-" * 10**5 + "x"), DEEP),
    "attributes": (graph("y = x" + ".T" * 10**5), DEEP),
    "indentation": (
        graph("".join(f"{' ' * i}if c:\n" for i in range(200)) + " " * 200 + "pass"),
        "indentation",
    ),
    "chain of elif": (graph("if c:\n    y = x\n" + "elif c:\n    y = x\n" * 900), DEEP),
    "nested lists": (graph(repeated("a = [x]", "a = [a]", "y = R.tuple(a)", 10**4)), DEEP),
    "nested tuples": (graph(repeated("a = x", "a = (a,)", "", 10**4)), DEEP),
    "ndim": (graph("y: R.Tensor(ndim=10**9) = x"), "4096"),
    "rank": (graph("y = R.zeros([1] * 10**6, 'int8')"), "4096"),
    "rank by expanding": (
        graph(repeated("", "x = R.reshape(x, [*x.shape, *[1] * x.ndim])")),
        STEPS,
    ),
    "rank by indexing": (
        graph(repeated("y = R.zeros((1, 1), 'int32')", "y = R.take(y, y, axis=0)")),
        "4096",
    ),
    "split": (graph("y = R.split(x, 10**9)"), "sections"),
    "dimension": (graph(sized("2**63")), "int64"),
    "doubled dimension": (graph(repeated("", "x = R.concat([x, x])")), "int64"),
    "exponent": (graph(sized("n**10**9")), "exponent"),
    "degree": (graph(sized("((((n**64)**64)**64)**64)**64")), OPERATIONS),
    "squared dimension": (graph(repeated("k = n", "k = k * k", sized("k"))), OPERATIONS),
    "polynomial": (
        graph("y = R.zeros(((n + n // 2 + n // 3 + n // 5 + n // 7 + n // 11) ** 64,), 'int8')"),
        "terms",
    ),
    "high degree": (graph(sized("(n**64) ** 5")), "degree"),
    "many lines": ("\n" * 2_000_001, "lines"),
    "squared quotient": (graph(repeated("k = n", "k = k * k // 3", sized("k"))), OPERATIONS),
    "tree of sums": (graph(repeated("k = n", "k = k + k - n", sized("k"))), OPERATIONS),
    "tree of maxima": (
        graph(repeated("k = n", "k = T.max(k // 2, k % 7)", sized("k"))),
        OPERATIONS,
    ),
    "grid": (kernel("for i in T.grid(*[1] * 10**5):\n    A[0] = 0"), "loops"),
    "loop in a kernel": (kernel("for i in list(range(9 * 10**5)):\n    A[0] = i"), STEPS),
    "tree in a kernel": (
        kernel("k = [n]\nfor _ in [0] * 100:\n    k[0] = k[0] + k[0]"),
        OPERATIONS,
    ),
}
