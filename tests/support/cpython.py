"""The oracle for the language: the same text, run by CPython on NumPy arrays.

python -m support.cpython FIRST_SEED LAST_SEED [native] (in tests/)
"""

import linecache
import random
import re
import sys
import warnings
from collections import Counter
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
from support.random_scripts import FunctionWriter, KernelWriter

import rx
from rx.script import R, T


def unchanged(value, *_):
    return value


def nothing(*_):
    pass


ON_NUMPY = {
    "R": SimpleNamespace(
        **dict.fromkeys(("function", "macro", "match_cast"), unchanged),
        **dict.fromkeys(("Tensor", "Prim", "Shape", "Tuple", "output"), nothing),
        **{name: getattr(np, name) for name in ("sum", "prod", "cumsum", "where", "maximum")},
        concat=np.concatenate,
        dataflow=nullcontext,
    ),
    "T": SimpleNamespace(prim_func=unchanged, macro=unchanged, Buffer=nothing, int32=None),
}
REFUSED, AGREES = "refused", "agrees"


def imported(text, names):
    """The `main` that running a text defines, with its source where `inspect` finds it."""
    filename, names = f"<script {hash(text)}>", dict(names)
    linecache.cache[filename] = len(text), None, text.splitlines(keepends=True), filename
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of `1 is None`, and the like.
            code = compile(text, filename, "exec")
        exec(code, names)
    finally:
        del linecache.cache[filename]
    return names["main"]


def outcome(function, args, failure):
    """What a call returns, or for a kernel its buffers afterwards; None if it fails."""
    args = [arg.copy() if isinstance(arg, np.ndarray) else arg for arg in args]
    try:
        with np.errstate(divide="raise", invalid="ignore", over="ignore"):
            result = function(*args)
    except failure:
        return None
    return result, [arg for arg in args if isinstance(arg, np.ndarray)]


def is_same(ours, theirs):
    if isinstance(theirs, (tuple, list)):
        is_alike = isinstance(ours, (tuple, list)) and len(ours) == len(theirs)
        return is_alike and all(map(is_same, ours, theirs))
    if ours is None or theirs is None:
        return ours is theirs
    return np.shape(ours) == np.shape(theirs) and np.allclose(ours, theirs, 1e-6, 0, equal_nan=True)


def compare(text, argument_lists, as_text=True, execute=None):
    """Fail unless rx agrees with CPython, or refuses the text at a line. Return that error."""
    try:
        parsed = rx.script.from_source(text) if as_text else imported(text, {"R": R, "T": T})
    except rx.Error as error:
        assert error.span is not None, f"{error}\n{text}"
        return error
    run = execute(parsed) if execute else lambda *args: rx.run(parsed, *args)
    for args in argument_lists:
        expected = outcome(imported(text, ON_NUMPY), args, Exception)
        actual = outcome(run, args, rx.Error)
        if execute and expected is None:  # A pass may drop the unused value that fails.
            continue
        if actual and expected and expected[0] is None:  # Leaving a kernel early returns 0.
            actual = actual[0] or None, actual[1]
        elif expected:  # A function leaves its arguments alone, even where `+=` would not.
            expected = expected[0], [arg for arg in args if isinstance(arg, np.ndarray)]
        assert is_same(actual, expected), f"{text}\non {args}\ngives {actual},\nnot {expected}"
    rx.assert_structural_equal(rx.script.from_source(parsed.script()), parsed)
    return None


def arguments(is_kernel, seed, count=6):
    choose = random.Random(seed)

    def values(length, dtype):
        return np.array([choose.choice([-2, -0.5, 0, 1, 2, 2.5, 3]) for _ in range(length)], dtype)

    for _ in range(count):
        p, q = choose.choice([-3, -1, 0, 1, 2, 3, 9]), choose.choice([-1, 0, 1, 2, 3])
        if is_kernel:
            yield values(4, "float32"), values(4, "int32"), values(4, "float32"), p, q
        else:
            x, s = values(choose.choice([1, 2, 4]), "float32"), values(1, "float32").reshape(())
            flags = choose.random() < 0.5, choose.random() < 0.5
            yield x, s, p, q, choose.choice([0.0, 0.5, -2.0]), *flags


def check(seed, execute=None):
    """Seeds take turns: a function or a kernel, read as text or imported."""
    is_kernel, as_text = seed % 2, seed // 2 % 2
    text = (KernelWriter if is_kernel else FunctionWriter)(seed).text()
    return compare(text, arguments(is_kernel, seed), as_text, execute)


def built(parsed):
    """The function or kernel as native code."""
    if isinstance(parsed, rx.tir.PrimFunc):
        return rx.build(parsed)
    call = rx.VirtualMachine(rx.build(rx.IRModule({"main": parsed})), rx.cpu())["main"]

    def plain(value):
        if isinstance(value, tuple):
            return tuple(map(plain, value))
        return value.numpy() if hasattr(value, "numpy") else value

    return lambda *args: plain(call(*args))


def main(first, last, execute=None):
    counts = Counter()
    for seed in range(first, last):
        try:
            error = check(seed, execute)
        except Exception as failure:
            print(f"seed {seed}: {type(failure).__name__}: {str(failure)[-3000:]}\n")
            counts["DIFFERS"] += 1
            continue
        reason = error and re.sub(r"`.*?`|\d+", "_", error.message.partition("\n")[0])[:110]
        counts[f"{REFUSED}: {reason}" if error else AGREES] += 1
    for reason, count in counts.most_common():
        print(f"{count:6} {reason}")
    return bool(counts["DIFFERS"])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:3]), built if "native" in sys.argv else None))
