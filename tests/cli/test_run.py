"""What goes into `rx run`, and what comes out."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

X, Y = np.ones((2, 3), "float32"), np.zeros((4, 3), "float32")
TWO = 'x: R.Tensor(("n", 3), "float32"), y: R.Tensor(("m", 3), "float32")'


def define(signature, *body):
    lines = ["@R.function", f"def main({signature}):", *(f"    {line}" for line in body)]
    Path("f.py").write_text("\n".join(lines))


@pytest.fixture(autouse=True)
def files(rx_):
    define(TWO, "return R.concat([x, y])")
    np.save("x", X), np.save("y", Y), np.savez("named", y=Y, x=X), np.savez("listed", X, Y)
    np.savez("shuffled", arr_1=Y, arr_0=X), np.savez("only_x", x=X), np.savez("one", Y)
    np.save("swapped", X.astype(X.dtype.newbyteorder()))


@pytest.mark.parametrize(
    "inputs",
    [
        "x.npy --entry main y.npy",
        "y=y.npy x.npy",
        "named.npz",
        "listed.npz",
        "shuffled.npz",
        "y=one.npz only_x.npz",
        "swapped.npy y.npy",
    ],
)
def test_inputs_from_files(rx_, inputs):
    assert rx_(f"run f.py {inputs} -o out.npy") == (0, "", "")
    np.testing.assert_array_equal(np.load("out.npy"), np.concatenate([X, Y]), strict=True)


def test_random_inputs_are_seeded_and_announced(rx_):
    first = code, out, err = rx_("run f.py --dim n=2 --dim m=4")
    assert code == 0 and out.startswith("result: float32 (6, 3)\n")
    assert err == "note: using random values for x, y (--seed 0)\n"
    assert first == rx_("run f.py --dim n=2,m=4")
    assert out != rx_("run f.py --dim n=2,m=4 --seed 1")[1]


def test_random_inputs_beside_given_ones(rx_):
    code, _, err = rx_("run f.py x.npy --random --dim m=1 -o out.npy")
    assert code == 0 and "random values for y " in err
    result = np.load("out.npy")
    assert result.shape == (3, 3) and (result[:2] == X).all()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("x.npy --dim m=4", "no input is given for y; give y=FILE.npy, or add --random"),
        ("only_x.npz --dim m=4", "no input is given for y"),
        ("x.npy y.npy y.npy", "3 inputs for a function of 2 parameters"),
        ("x=x.npy named.npz", "`x` is given twice"),
        ("x.npy z=y.npy", "no parameter is named 'z'"),
        ("x.npy arr_0=y.npy", "no parameter is named 'arr_0'"),
        ("gap.npz", "no parameter is named 'arr_2'"),
        ("x=named.npz", "named.npz has 2 arrays"),
        ("empty.npz --dim n=1,m=1", "has no arrays"),
        ("twice.npy y.npy", "more data after its array"),
        ("objects.npy y.npy", "no .npy or .npz file of numbers"),
        ("opaque.npy y.npy", "save bfloat16 and float8 as float32"),
        ("named.npz --seed 0", "--seed has no effect"),
        ("named.npz --random", "--random has no effect"),
        ("named.npz --dim n=2", "--dim has no effect"),
        ("x.npy --random --dim n=2,m=4", "--dim n has no effect"),
    ],
)
def test_a_mistake_in_the_inputs_is_refused(rx_, arguments, words):
    np.savez("gap", arr_0=X, arr_2=Y), np.savez("empty")
    np.save("objects", np.array([None])), np.save("opaque", X.astype(ml_dtypes.bfloat16))
    Path("twice.npy").write_bytes(Path("x.npy").read_bytes() * 2)
    code, out, err = rx_(f"run f.py {arguments}")
    assert (code, out, err.count("\n")) == (2, "", 1) and words in err


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "int4"])
def test_narrow_dtypes_go_in_and_out_exactly(rx_, dtype):
    define(f'x: R.Tensor((3,), "{dtype}")', "return x")
    np.save("x", [-2.0, 0.0, 3.0])
    code, _, err = rx_("run f.py x.npy -o out.npy")
    assert code == 0 and f"result is {dtype}" in err
    assert np.load("out.npy").tolist() == [-2, 0, 3]
    assert rx_("run f.py out.npy")[1].startswith(f"result: {dtype} (3,)")
    for inexact in (np.float64(0.1), np.float64(1e300), np.uint64(2**64 - 1)):
        np.save("x", np.full(3, inexact))
        code, _, err = rx_("run f.py x.npy")
        assert code == 2 and f"not exactly {dtype}" in err


def test_every_part_of_a_result_is_saved_as_numbers(rx_):
    signature = 'x: R.Tensor(("n", 3), "float32"), p: R.Prim("uint64"), c: R.Prim("bool")'
    define(signature, "return x, (R.shape_of(x), (p, c)), R.shape([])")
    np.save("p", np.uint64(2**64 - 1)), np.save("c", True)
    assert rx_("run f.py x.npy p.npy c.npy -o out.NPZ") == (0, "", "")
    with np.load("out.NPZ") as saved:
        assert {name: (array.dtype.name, array.tolist()) for name, array in saved.items()} == {
            "result_0": ("float32", X.tolist()),
            "result_1_0": ("int64", [2, 3]),
            "result_1_1_0": ("uint64", 2**64 - 1),
            "result_1_1_1": ("bool", True),
            "result_2": ("int64", []),
        }


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (["return x, y"], "2 results do not fit"),
        (["return ()"], "no result to save"),
        (["@R.function", "def inner():", "    return x", "return inner"], "is a function"),
    ],
)
def test_a_result_that_cannot_be_saved_is_refused_before_the_inputs_are_read(rx_, body, words):
    define(TWO, *body)
    code, _, err = rx_("run f.py absent.npz -o out.npy")
    assert code == 2 and words in err


def test_a_string_is_printed_but_not_saved(rx_):
    define("", 'return R.str("word")')
    assert rx_("run f.py") == (0, "result: word\n", "")
    code, _, err = rx_("run f.py -o out.npy")
    assert code == 2 and "only numbers are saved" in err and not Path("out.npy").exists()


def test_a_lone_kernel_is_refused_with_a_remedy(rx_):
    Path("f.py").write_text('@T.prim_func\ndef main(a: T.Buffer((1,), "int32")):\n    a[0] = 1')
    code, _, err = rx_("run f.py")
    assert code == 2 and "no `R.function`" in err and "R.call_tir" in err
