"""Generated kernels, against Python's generators as threads that yield at barriers."""

import os
from collections import Counter
from random import Random

import numpy as np
import pytest
from support.threads import fault_in, in_python, kernel_of, nested

import rx
from rx.tir.transform import lower_for_gpu

BARRIER = "sync()"
LAUNCH = {"blocks": 2, "rows": 2, "columns": 3, "shared": (2, 3)}
SCALE = int(os.environ.get("RX_FUZZ", "1"))


def value(random, may_read):
    leaves = ["tx", "ty", "bx", "x", "L[0]", "L[1]", "A[bx, ty, tx]", "3"]
    leaves += ["S[(ty + x) % 2, (tx + L[0]) % 3]", "S[1, 2 - tx]"] * 2 * may_read
    return f"({random.choice(leaves)} {random.choice('+-*')} {random.choice(leaves)}) % 7"


def alone(random, may_read, depth=0):
    """What a thread does between barriers: it reads what is shared, or writes its own part."""
    parts = []
    for _ in range(random.randint(1, 3)):
        kind, some = random.randrange(6 if depth < 2 else 2), value(random, may_read)
        if kind < 2:
            targets = ["x", "L[0]", "L[1]", *["S[ty, tx]"] * 3 * (not may_read)]
            parts.append(f"{random.choice(targets)} = {some}")
            continue
        body, n = alone(random, may_read, depth + 1), f"n{depth}"
        parts += [
            [nested(f"if {some} < 3:", body), nested("else:", alone(random, may_read, depth + 1))],
            [nested(f"for i{depth} in range({some} % 3):", body)],
            [nested(f"for i{depth} in range(3):", f"if {some} == 1:\n    break\n{body}")],
            [f"{n} = {some}", nested(f"while {n} > 3:", f"{body}\n{n} -= 1")],
        ][kind - 2]
    return "\n".join(parts)


def together(random, depth=0):
    parts = []
    for may_read in (False, True):
        parts += alone(random, may_read), BARRIER
        if depth < 1 and random.random() < 0.5:
            heading = random.choice(["for step in range(2):", "if bx == 1:", "if A[0, 0, 0] > 2:"])
            parts.append(nested(heading, together(random, depth + 1)))
    return "\n".join(parts)


@pytest.mark.parametrize("seed", range(4 * SCALE))
def test_kernels_without_faults_agree(seed):
    start = f"x = tx\nL[0] = ty\nL[1] = 0\nS[ty, tx] = A[bx, ty, tx]\n{BARRIER}"
    end = "B[bx, ty, tx] = x + 10 * L[0] + 100 * L[1] + 1000 * S[1 - ty, tx]"
    body = f"{start}\n{together(Random(seed))}\n{end}"
    kernel = kernel_of(body, (2, 2, 3), **LAUNCH)
    rx.assert_structural_equal(rx.script.from_source(kernel.script()), kernel)
    a = np.random.default_rng(seed).integers(0, 7, (2, 2, 3)).astype("int32")
    expected, faults = in_python(body, a, **LAUNCH)
    assert not faults
    for run in (lambda *args: rx.run(kernel, *args), rx.build(kernel))[: 1 + (seed % 4 == 0)]:
        run(a, b := np.zeros_like(a))
        np.testing.assert_array_equal(b, expected, body)


def careless(random, depth=0):
    """Accesses and barriers with no plan. Each write has a value that no other thread's has."""
    parts = []
    for _ in range(random.randint(1, 4 - depth)):
        shared = ["S[ty, tx]"] * 4 + ["S[1 - ty, tx]", "S[ty, (tx + 1) % 3]", "S[0, 0]"]
        far = ["B[bx, ty, tx]"] * 4 + ["B[bx, ty, 2 - tx]", "B[0, 0, 0]", "B[1 - bx, ty, tx]"]
        element = random.choice(random.choice([shared, shared, far]))
        tests = ["tx == 0 and ty == 0", "tx == 0 and ty == 0", "bx == 1", "tx < 2", "ty == 1"]
        kind = random.randrange(5 if depth else 7)
        if kind < 2:
            parts += [f"L[0] = (L[0] * 3 + {element}) % 100"] + [BARRIER] * random.randrange(2)
        elif kind < 4:
            parts += [f"{element} = L[0] * 12 + bx * 6 + ty * 3 + tx"]
            parts += [BARRIER] * random.randrange(2)
        elif kind == 4:  # Loops that run as whole arrays.
            row = random.choice(["S[ty, i]", "S[0, i]", "B[bx, ty, i]", "S[ty, (tx + i) % 3]"])
            step = random.choice([f"L[0] += {row}", f"{row} = tx * 12 + ty * 6 + i", f"{row} += 1"])
            loop = nested("for i in range(3):", step)
            parts += [random.choice([loop, nested("if tx == 1:", loop)]), BARRIER]
        else:
            heading = f"if {random.choice(tests)}:" if kind == 5 else "for step in range(2):"
            parts.append(nested(heading, careless(random, depth + 1)))
    return "\n".join(parts)


def careless_kernels(count):
    for random in map(Random, range(count)):
        start = random.choice(["", *[f"S[ty, tx] = tx\n{BARRIER}\n"] * 3])
        yield f"L[0] = A[bx, ty, tx]\n{start}{careless(random)}\n{BARRIER}\nB[bx, ty, tx] += L[0]"


def test_faults_are_found_if_and_only_if_there_are_any():
    a, seen = np.arange(12, dtype="int32").reshape(2, 2, 3), Counter()
    for body in careless_kernels(50 * SCALE):
        expected, faults = in_python(body, a, **LAUNCH)
        found = fault_in(kernel_of(body, a.shape, **LAUNCH), a, b := np.zeros_like(a))
        seen[found] += 1
        # After a first fault, what else happens depends on the order of the threads.
        assert bool(found) == bool(faults), body
        assert found in faults or len(faults) != 1 or {found, *faults} == {"race", "unwritten"}, (
            body
        )
        assert faults or (b == expected).all(), body
    assert min(seen[kind] for kind in (None, "race", "barrier", "unwritten")) > 0


def test_only_kernels_that_race_are_refused_by_build():
    a, refused = np.arange(1, 13, dtype="int32").reshape(2, 2, 3), 0
    for body in careless_kernels(15 * SCALE):
        try:
            rx.build(kernel_of(body, a.shape, **LAUNCH), "cuda")
        except rx.RunError:
            assert in_python(body, a, **LAUNCH)[1] & {"race", "barrier"}, body
            refused += 1
        except rx.UnsupportedError as error:
            assert "never writes it" in error.message
    assert refused


def test_inserted_barriers_give_the_order_of_the_text():
    """The oracle gets a barrier after each statement that all threads run."""
    a, mended = np.arange(12, dtype="int32").reshape(2, 2, 3), 0
    for body in careless_kernels(25 * SCALE):
        body = body.replace(BARRIER, "pass")
        lines, is_divergent = [], False
        for line in body.splitlines():
            margin = line[: len(line) - len(line.lstrip())]
            if not margin:
                lines += [BARRIER]
                is_divergent = line.startswith("if t")
            elif not is_divergent:
                lines += [margin + BARRIER]
            lines += [line]
        expected, faults = in_python("\n".join(lines), a, **LAUNCH)
        # As in TVM, no barrier keeps the steps of one store from overwriting each other.
        if not faults and "(tx + i) % 3] =" not in body:
            kernel = kernel_of(body, a.shape, **LAUNCH)
            rx.run(lower_for_gpu(kernel), a, b := np.zeros_like(a))
            np.testing.assert_array_equal(b, expected, body)
            mended += bool(in_python(body, a, **LAUNCH)[1])
    assert mended > 2
