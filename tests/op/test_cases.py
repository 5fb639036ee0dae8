"""What must hold for every operator, checked on each case in `cases/`."""

import pytest
from support.operators import LEVELS, all_cases, assert_describes, built_in_operators

import rx
from rx.script import from_source

CASES = all_cases()
LOWERED = {
    name: case
    for name, case in CASES.items()
    if "lowering" not in case.without and any(op.has_attr("FLegalize") for op in case.operators)
}
# These call other functions, and are tested with the interpreter.
CALLS = ("relax.call_", "relax.invoke_", "relax.make_closure", "relax.vm.call_tir_dyn")


def each_of(cases):
    return pytest.mark.parametrize("case", cases.values(), ids=list(cases))


def levels(case, wanted=LEVELS):
    return [level for level in wanted if level not in case.without]


@each_of(CASES)
@pytest.mark.one_in(2)
def test_runs_like_its_reference_and_as_inferred(case):
    for level in levels(case):
        function, arguments, sizes = case.function(level)
        result = rx.run(function, *arguments)
        case.check(result)
        assert_describes(function.ret_struct_info, result, sizes)


@each_of(CASES)
@pytest.mark.one_in(2)
def test_prints_and_parses_back(case):
    for level in levels(case, ("static", "symbolic")):
        function = case.function(level)[0]
        rx.assert_structural_equal(from_source(function.script()), function)


def lowered(case):
    for level in levels(case, ("static", "symbolic")):
        function, arguments, _ = case.function(level)
        yield rx.transform.LegalizeOps()(rx.IRModule({"main": function})), arguments


@each_of(LOWERED)
@pytest.mark.one_in(3)
def test_lowers_to_a_kernel_that_agrees(case):
    for module, arguments in lowered(case):
        assert rx.analysis.well_formed(module)
        case.check(rx.run(module, *arguments))


@each_of(LOWERED)
@pytest.mark.one_in(6)
def test_compiles_to_native_code_that_agrees(case):
    pytest.importorskip("llvmlite")
    for module, arguments in lowered(case):
        case.check(rx.VirtualMachine(rx.build(module, "llvm"), rx.cpu())["main"](*arguments))


def test_every_operator_has_a_rule_an_implementation_and_a_case():
    tested = {op.name for case in CASES.values() for op in case.operators}
    lacking = [
        name
        for name in map("relax.{}".format, built_in_operators())
        if not rx.op.definition_of(rx.ir.Op.get(name))
        or not (name in tested or name.startswith(CALLS))
    ]
    assert not lacking
