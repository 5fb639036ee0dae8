"""Random loop programs over three arrays, which may go out of range."""

import random

SHAPES = {"A": "n, m", "B": "m, n", "C": "n * m"}


class Program:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.text = "\n".join(self.statement({}, self.random.choice([2, 3, 3, 4])))

    def pick(self, *options):
        return self.random.choice(options)

    def index(self, loops, extent):
        a, b = self.pick("0", *loops, *loops), self.pick("1", *loops, *loops)
        fitting = [var for var in loops if loops[var] == extent]
        if extent == "n * m":
            fitting += [f"{i} * {loops[j]} + {j}" for i in loops for j in loops if i < j]
        if fitting and self.random.random() < 0.8:
            return self.pick(*fitting)
        wrapped = (f"({x}) % ({extent})" for x in (f"{a} + {b}", f"{a} // 2", f"C[{a}]"))
        return self.pick("0", a, f"{extent} - 1 - {a}", f"{a} * 2 + {b}", f"{a} - 1", *wrapped)

    def element(self, loops):
        name = self.pick(*SHAPES)
        return f"{name}[{', '.join(self.index(loops, n) for n in SHAPES[name].split(', '))}]"

    def value(self, loops):
        a, b, var = self.element(loops), self.element(loops), self.pick("n", *loops)
        return self.pick(a, a, f"{a} * {b}", f"{a} - {b}", f"{a} + {var}", f"{a} // ({var} + 1)")

    def statement(self, loops, depth):
        kind = self.pick("for", "for", "for", "for", "if", "two") if loops else "for"
        if depth == 0:
            return [f"{self.element(loops)} {self.pick('=', '+=')} {self.value(loops)}"]
        if kind == "two":
            return self.statement(loops, depth - 1) + self.statement(loops, depth - 1)
        if kind == "if":
            left = self.pick(self.element(loops), *loops, *loops)
            head = f"if {left} {self.pick('<', '>=', '!=', '==')} {self.pick('0', '2', *loops)}:"
        else:
            var, extent = f"i{len(loops)}", self.pick("n", "m", "n", "m", "2", *list(loops)[:1])
            head, loops = f"for {var} in range(T.int64(0), {extent}):", loops | {var: extent}
        return [head, *(f"  {line}" for line in self.statement(loops, depth - 1))]
