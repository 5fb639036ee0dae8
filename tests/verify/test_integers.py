"""Restated in whole numbers, each operation gives what it does on bit-vectors."""

import operator

import pytest

z3 = pytest.importorskip("z3")
from rx.verify._integers import in_whole_numbers  # noqa: E402

OPERATIONS = {
    **{name: getattr(operator, name) for name in "add sub mul truediv mod lshift rshift".split()},
    **{name: getattr(z3, name) for name in "UDiv URem SRem LShR".split()},
    "mask": lambda x, c: -x & c,
    "signed": lambda x, c: z3.Extract(2, 0, z3.SignExt(2, x * c) / 3),
    "unsigned": lambda x, c: z3.Extract(2, 0, z3.ZeroExt(2, x * c) / 3),
    "order": lambda x, c: z3.If(z3.ULT(x, c), x, z3.If(x >= c, c, -x)),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_no_true_result_is_ruled_out_and_most_false_ones_are(name):
    x, solver, ruled_out = z3.BitVec("x", 3), z3.Solver(), 0
    values = [z3.BitVecVal(n, 3) for n in range(8)]
    for constant in values:
        term = OPERATIONS[name](x, constant) / 1
        for value in values:
            result = z3.simplify(z3.substitute(term, (x, value)))
            *claims, is_result = reversed(in_whole_numbers([term == result, x == value]))
            assert solver.check(*claims, is_result) == z3.sat, (value, constant)
            ruled_out += solver.check(*claims, z3.Not(is_result)) == z3.unsat
    assert ruled_out >= 24
