"""The search, on made-up times, and the process that measures real ones."""

import math
import sys
import time
from itertools import count

import numpy as np
import pytest
from support.tuning import check_product, product, two_splits

import rx
from rx import te
from rx.script import T
from rx.tir import For, Schedule, statements_in
from rx.tir.rules import default_schedule
from rx.tune import Machine, Records, tune_kernel
from rx.tune._worker import Worker


def tune(kernel, trials, **options):
    usual = {"records": Records(), "seed": 0, "progress": False}
    return tune_kernel(kernel, math.inf, trials=trials, **usual | options)


def extents(kernel):
    return [int(s.extent) for s in statements_in(kernel.body) if isinstance(s, For)]


def distance_from(*wanted):
    """The default is farthest."""

    def cost(kernel):
        own = extents(kernel)
        return 1 + abs(own[1] - wanted[0]) + abs(own[3] - wanted[1]) if own[3:] else 99

    return cost


def test_a_real_search_keeps_records_that_build_applies(tmp_path, capsys):
    kernel = product()
    sch = tune(kernel, 2, records=tmp_path, progress=True)
    assert capsys.readouterr().err.startswith("main: 2 trials in ")
    sch.trace.apply_to_schedule(again := Schedule(kernel))
    rx.assert_structural_equal(again.mod, sch.mod)
    check_product(rx.build(sch.mod))
    records = Records(tmp_path).of(kernel)
    assert len(records) == 3 and all(0 < record.seconds < math.inf for record in records)
    rx.assert_structural_equal(
        (lib := rx.build(kernel, tuning=tmp_path)).ir_module["main"].body, sch.mod["main"].body
    )
    check_product(lib)


def test_a_kernel_that_never_ends_is_stopped_and_the_next_one_runs():
    @T.prim_func
    def collatz(x: T.Buffer((1,), "int64")):
        while x[0] != 0:
            x[0] = T.if_then_else(x[0] % 2 == 0, x[0] // 2, x[0] * 3 + 1)

    def prepare(deadline, start):
        worker.call(deadline, "prepare", collatz, {}, [np.int64([start])], Machine(), "numpy")

    with Worker() as worker:
        process = worker._process
        with pytest.raises(TimeoutError):
            prepare(time.monotonic() + 0.2, 1)
        assert process.poll() is not None
        prepare(math.inf, 0)
        assert worker.call(math.inf, "check", "itself", collatz)
        with pytest.raises(rx.ArgumentError, match="takes 3 arguments"):
            worker.call(math.inf, "check", "another", product())


def test_it_starts_from_the_default_schedule(pretender):
    kernel = product(64, 64, 64)
    expected = default_schedule(kernel, Machine().processor)
    rx.assert_structural_equal(tune(kernel, 1).mod, expected.mod)


def test_the_kernel_is_left_alone_if_nothing_beats_the_default(pretender):
    pretender.cost = lambda kernel: 2 if kernel.is_scheduled else 1
    assert tune(kernel := product(), 3).mod["main"] is kernel


def test_a_default_that_met_noise_is_timed_again(pretender):
    noise = iter([5])
    pretender.cost = lambda kernel: 2 if kernel.is_scheduled else next(noise, 1)
    assert not tune(product(), 1).trace.insts


def test_mutation_finds_the_best_of_a_users_space(pretender):
    pretender.cost = distance_from(6, 5)
    assert extents(tune(product(), 40, space=two_splits).mod["main"]) == [4, 6, 8, 5, 16]


def test_a_small_space_ends_by_itself(pretender):
    tune(product(2, 2, 2), 1000, space=two_splits)
    assert len(pretender.checked) == 1 + 4


@pytest.mark.parametrize("space", [None, two_splits])
def test_a_second_search_goes_on_from_the_first(pretender, tmp_path, space):
    pretender.cost = lambda kernel: 1 + 1 / sum(extents(kernel))
    for _ in range(2):
        tune(product(), 3, records=tmp_path, space=space)
    candidates = [steps for steps in pretender.checked if steps != pretender.checked[0]]
    assert len(candidates) == len(set(candidates)) == 6


def test_an_interrupt_gives_the_best_so_far(pretender, tmp_path):
    calls, usual = count(), distance_from(6, 5)

    def cost(kernel):
        if next(calls) == 9:
            raise KeyboardInterrupt
        return usual(kernel)

    pretender.cost = cost
    best = tune(product(), 40, space=two_splits, records=tmp_path).mod["main"]
    kept = Records(tmp_path).of(product())
    assert len(kept) == 5 and usual(best) == kept[0].seconds < kept[-1].seconds


def test_a_slow_candidate_is_recorded_and_passed_over(pretender):
    def cost(kernel):
        if len(pretender.checked) == 2:
            raise TimeoutError
        return 1

    pretender.cost = cost
    tune(product(), 3, space=two_splits, records=(records := Records()))
    assert [record.problem for record in records.of(product())] == [""] * 3 + ["it took too long"]


def test_a_wrong_candidate_never_wins(pretender):
    @T.prim_func
    def kernel(x: T.Buffer((64,), "float32"), out: T.Buffer((64,), "float32")):
        held = T.alloc_buffer((64,), "float32")
        for i in range(64):
            with T.sblock("held"):
                v = T.axis.remap("S", [i])
                held[v] = x[v] / 3
        for i in range(64):
            with T.sblock("out"):
                v = T.axis.remap("S", [i])
                out[v] = held[v]

    def narrow(sch):
        sch.unsafe_set_dtype(sch.get_block("held"), 0, "int8")

    pretender.builds = True
    with pytest.warns(RuntimeWarning, match="left out"), pytest.raises(rx.Error, match="wrong"):
        tune(kernel, 3, space=narrow)


def test_symbolic_sizes_come_from_sizes_or_args(pretender):
    kernel = product(te.var("n"))
    with pytest.raises(rx.ArgumentError, match="sizes={'n'"):
        tune(kernel, 1)
    pretender.builds = True
    args = [np.ones(shape, "float32") for shape in ((9, 16), (16, 40), (9, 40))]
    check_product(rx.build(tune(kernel, 1, args=args).mod), rows=31)
    assert pretender.prepared[0][1] == {"n": 9} and (args[2] == 1).all()


def test_a_kernel_that_calls_c_is_checked_against_its_loops_as_written(pretender):
    @T.prim_func
    def roots(x: T.Buffer((40,), "float32"), out: T.Buffer((40,), "float32"), scale: T.float32):
        for i in range(40):
            out[i] = T.call_extern("float32", "cbrtf", x[i]) * scale

    pretender.builds = True
    tune(roots, 0)
    assert [job[-1] for job in pretender.prepared] == ["numpy", "as written"]


def test_a_terminal_sees_one_line_change(pretender, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    tune(product(), 2, space=two_splits, progress=True)
    shown = capsys.readouterr().err
    assert "\rmain: 1 trial in" in shown and shown.count("\n") == 1
    assert shown.rstrip().endswith("best 1.00 s, default 1.00 s")


def transposing(sch):
    sch.transform_layout("C", ("read", 0), lambda i, k: (k, i))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seconds": 0}, "positive"),
        ({"seconds": math.nan}, "positive"),
        ({"seconds": math.inf}, "never end"),
        ({"trials": -1}, "count"),
        ({"sizes": {"m": 1}}, "no size `m`"),
        ({"sizes": {}, "args": []}, "leave out"),
        ({"space": "wide"}, "function"),
        ({"space": lambda sch: 3}, "gives None"),
        ({"space": lambda sch: sch.get_block("D")}, "named 'D'"),
        ({"space": transposing}, "layout"),
        ({"records": 3}, "folder"),
        ({"records": __file__}, "is a file"),
        ({"target": "metal"}, "rx builds for"),
    ],
)
def test_bad_arguments_are_refused(pretender, options, message):
    with pytest.raises(rx.Error, match=message):
        tune_kernel(product(), **{"records": Records(), "progress": False} | options)


def test_arguments_too_large_to_hold_are_refused_at_once():
    with pytest.raises(rx.UnsupportedError, match="4 GiB"):
        tune(product(te.var("n")), 1, sizes={"n": 1 << 28})
