from inspect import isfunction
from operator import attrgetter

import pytest
from support.scripts import bindings, parse

import rx
from rx import transform
from rx.ir import instrument


@pytest.fixture
def module():
    body = """
        with R.dataflow():
            a = R.exp(x)
            b = R.add(a, a)
            R.output(b)
        return b
    """
    return rx.IRModule.from_expr(parse(body))


def logging_pass(log, name, opt_level=0, **options):
    return transform.module_pass(
        lambda mod, ctx: log.append(name) or mod, opt_level, name, **options
    )


def test_a_pass_that_edits_its_module_edits_a_copy(module):
    @transform.module_pass(opt_level=0)
    def clear(mod, ctx):
        del mod["f"]
        return mod

    assert clear.info.name == "clear"
    assert "f" not in clear(module)
    assert "f" in module


def test_a_decorated_class_makes_passes(module):
    @transform.function_pass(opt_level=1)
    class Tag:
        def __init__(self, value):
            self.value = value

        def transform_function(self, func, mod, ctx):
            return func.with_attr("tag", self.value)

    tag = Tag(3)
    assert isinstance(tag, transform.FunctionPass)
    assert (tag.value, tag.info.name, tag.info.opt_level) == (3, "Tag", 1)
    assert tag(module)["f"].attrs["tag"] == 3


def test_a_dataflow_pass_must_keep_the_outputs(module):
    def with_tanh(block, mod, ctx):
        first, second = block.bindings
        return rx.DataflowBlock([rx.VarBinding(first.var, rx.op.tanh(*first.value.args)), second])

    changed = transform.dataflowblock_pass(with_tanh, 0)(module)
    assert bindings(changed["f"])[0].value.op.name == "relax.tanh"
    assert rx.analysis.well_formed(changed)
    drop = transform.dataflowblock_pass(lambda b, *_: rx.DataflowBlock(b.bindings[:1]), 0)
    with pytest.raises(rx.Error, match="removed or replaced `b`"):
        drop(module)


def test_the_context_chooses_the_passes_of_a_sequence(module):
    log = []
    levels = {"low": 1, "high": 3, "forced": 4, "off": 0}
    sequence = transform.Sequential([logging_pass(log, *item) for item in levels.items()])
    with transform.PassContext(required_pass=["forced"], disabled_pass=["off"]) as context:
        assert transform.PassContext.current() is context
        sequence(module)
    assert log == ["low", "forced"]
    assert transform.PassContext.current().required_pass == []


def test_required_passes_run_first(module):
    after = transform.Sequential([logging_pass([], "p", required=["ToNonDataflow"])])(module)
    assert type(after["f"].body.blocks[0]) is rx.BindingBlock


def test_instruments_watch_and_skip(module):
    log = []

    @instrument.pass_instrument
    class Watch:
        def should_run(self, mod, info):
            return info.name != "skipped"

        def run_before_pass(self, mod, info):
            log.append(f"<{info.name}")

        def run_after_pass(self, mod, info):
            log.append(f"{info.name}>")

    with transform.PassContext(instruments=[Watch(), instrument.PassTimingInstrument()]):
        transform.Sequential([logging_pass(log, "skipped"), logging_pass(log, "p")])(module)
        timed = [
            line.split(":")[0] for line in instrument.PassTimingInstrument.render().splitlines()
        ]
    assert log == ["<sequential", "<p", "p", "p>", "sequential>"]
    assert timed == ["sequential", "  p"]


def test_instruments_that_entered_are_exited_when_another_fails():
    log = []

    class Good(instrument.PassInstrument):
        def exit_pass_ctx(self):
            log.append("exit")

    class Bad(Good):
        def enter_pass_ctx(self):
            raise OSError

    with pytest.raises(OSError), transform.PassContext(7, instruments=[Good(), Bad()]):
        pass
    assert log == ["exit"]
    assert transform.PassContext.current().opt_level == 2


def test_modules_are_printed_and_dumped(module, capsys, tmp_path):
    (tmp_path / "notes.txt").touch()
    with transform.PassContext(instruments=[instrument.DumpIR(tmp_path, refresh=True)]):
        transform.PrintIR("here")(module)
    assert "R.exp(x)" in capsys.readouterr().out
    assert sorted(path.name for path in tmp_path.iterdir()) == ["000_PrintIR.py", "notes.txt"]
    with transform.PassContext(instruments=[instrument.DumpIR(tmp_path)]):
        transform.PrintIR("again")(rx.IRModule())
    assert ["R.exp(x)" in path.read_text() for path in sorted(tmp_path.glob("*.py"))] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda mod: transform.Normalize()(mod["f"]), "IRModule.from_expr"),
        (lambda mod: transform.Sequential([transform.Normalize]), r"call it: `Normalize\(\)`"),
        (lambda mod: transform.module_pass(lambda m, c: None, 0)(mod), "returned NoneType"),
        (lambda mod: transform.function_pass(lambda f, m, c: f), "opt_level"),
        (lambda mod: transform.module_pass(type("Empty", (), {}), 0), "transform_module"),
        (lambda mod: transform.PassContext(disabled_pass="Normalize"), "list of pass names"),
        (lambda mod: transform.TopologicalSort("deep"), "depth-first"),
        (lambda mod: transform.DeadCodeElimination(["g"])(mod), "no function 'g'"),
    ],
)
def test_mistakes_are_explained(module, mistake, message):
    with pytest.raises(rx.Error, match=message):
        mistake(module)


@pytest.mark.parametrize("package", ["transform", "tir.transform", "training"])
def test_a_module_is_refused_where_a_pass_is_made(module, package):
    found = attrgetter(package)(rx)
    makers = [
        x for name in dir(found) if name[0].isupper() and isfunction(x := getattr(found, name))
    ]
    assert makers
    for maker in makers:
        with pytest.raises(rx.KindError, match=rf"{maker.__name__}\(\.\.\.\)\(mod\)"):
            maker(module)


def test_a_pass_adds_nothing_to_an_open_pattern_context(module):
    with rx.dpl.PatternContext() as context:
        rx.dpl.is_op("relax.exp")(rx.dpl.wildcard())
        transform.AdjustMatmulOrder()
        assert context.match_dfb(module["f"].body.blocks[0])


def test_one_name_stands_for_a_list_of_it(module):
    for step in (transform.LiftTransformParams("other"), transform.RunCodegen(None, "other")):
        with pytest.raises(rx.UnknownNameError, match="'other'"):
            step(module)
