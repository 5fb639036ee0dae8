import pytest
from support.scripts import parse

import rx


def test_functions_are_found_by_name_or_variable():
    function = parse("return x")
    module = rx.IRModule.from_expr(function)
    var = module.get_global_var("f")
    assert module["f"] is module[var] is module[rx.GlobalVar("f")] is function
    assert var.struct_info == function.struct_info
    with pytest.raises(ValueError, match="did you mean `f`|it has f"):
        module["g"]


def test_copies_do_not_share_changes():
    module = rx.IRModule({"f": parse("return x")}, attrs={"a": 1})
    copy = module.with_attr("b", [1, 2])
    del copy["f"]
    assert "f" in module
    assert dict(module.attrs) == {"a": 1}
    assert dict(copy.attrs) == {"a": 1, "b": (1, 2)}


def test_nodes_are_immutable():
    function = parse("return x")
    assert function.with_attr("k", 3).attrs["k"] == 3
    assert "k" not in function.attrs
    with pytest.raises(AttributeError, match="immutable"):
        function.params[0].struct_info_ = None


@pytest.mark.parametrize(
    ("name", "bits", "lanes"), [("bfloat16", 16, 1), ("float32x4", 32, 4), ("float8_e5m2", 8, 1)]
)
def test_dtypes_know_their_size(name, bits, lanes):
    assert (rx.DataType(name).bits, rx.DataType(name).lanes) == (bits, lanes)


def test_a_misspelt_dtype_gets_a_suggestion():
    with pytest.raises(ValueError, match="did you mean `float32`"):
        rx.DataType("flaot32")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: rx.IRModule([1]), "expected a dict of functions"),
        (lambda: rx.BlockBuilder("main"), "expected an IRModule"),
        (lambda: rx.ir.Target(None), "expected a target"),
        (lambda: rx.cpu("first"), "a device's index"),
    ],
)
def test_an_argument_of_the_wrong_kind(mistake, message):
    with pytest.raises(rx.KindError, match=message):
        mistake()
