import json
from random import Random

import numpy as np
import pytest
from support.kernels import kernel
from support.schedules import blur, matmul

import rx
from rx import te
from rx.tir import IndexMap, Schedule, ScheduleError, Trace
from rx.tir.schedule import DepKind, Instruction, InstructionKind, LoopRV, SBlockRV, StmtSRef
from rx.tir.schedule._instruction import as_code, parsed, value_of
from rx.tir.schedule.testing import verify_trace_roundtrip

# What TVM 0.25 gives for the steps of `tiled`.
LINES = [
    'b0 = sch.get_sblock(name="Y", func_name="main")',
    "l1, l2, l3 = sch.get_loops(block=b0)",
    "v4, v5 = sch.sample_perfect_tile(loop=l1, n=2, max_innermost_factor=16, decision=[2, 4])",
    "l6, l7 = sch.split(loop=l1, factors=[None, v5], preserve_unit_iters=True, "
    "disable_predication=False)",
    "sch.reorder(l2, l7)",
    'b8 = sch.cache_read(block=b0, read_buffer_index=1, storage_scope="local")',
    'sch.annotate(block_or_loop=l6, ann_key="note", ann_val=[v4, "x"])',
    "sch.enter_postproc()",
    "sch.parallel(loop=l6)",
]
RECORDS = [
    ["GetSBlock", [], ["Y", "main"], ["b0"]],
    ["GetLoops", ["b0"], [], ["l1", "l2", "l3"]],
    ["SamplePerfectTile", ["l1"], [2, 16], ["v4", "v5"]],
    ["Split", ["l1", "None", "v5"], [True, False], ["l6", "l7"]],
    ["Reorder", ["l2", "l7"], [], []],
    ["CacheRead", ["b0", []], [1, "local"], ["b8"]],
    ["Annotate", ["l6", ["v4", '"x"']], ["note"], []],
    ["EnterPostproc", [], [], []],
    ["Parallel", ["l6"], [], []],
]


def tiled():
    sch = Schedule(matmul())
    i, j, _ = sch.get_loops(block := sch.get_sblock("Y"))
    count, size = sch.sample_perfect_tile(i, 2, decision=[2, 4])
    outer, inner = sch.split(i, [None, size])
    sch.reorder(j, inner)
    sch.cache_read(block, "B", "local")
    sch.annotate(outer, "note", [count, "x"])
    sch.enter_postproc()
    sch.parallel(outer)
    return sch


def extents(sch, block="Y"):
    return [sch.get(loop).extent.value for loop in sch.get_loops(block)]


def replayed(trace, func=None, **options):
    trace.apply_to_schedule(sch := Schedule(func or matmul()), **options)
    return sch


def test_a_trace_is_written_as_tvm_writes_it():
    trace = tiled().trace
    assert trace.as_python() == LINES
    assert trace.as_json() == [RECORDS, [[2, [2, 4]]]]
    assert trace.as_python(remove_postproc=True) == LINES[:-2]
    assert trace.as_json(remove_postproc=True)[0] == RECORDS[:-2]


def test_every_form_of_a_trace_gives_the_same_kernel():
    sch, names = tiled(), {}
    exec(str(sch.trace), names)
    for replay in (
        sch.trace.apply_to_schedule,
        names["apply_trace"],
        Trace.from_python(LINES).apply_to_schedule,
        lambda other: Trace.apply_json_to_schedule([RECORDS, [[2, [2, 4]]]], other),
    ):
        replay(other := Schedule(matmul()))
        rx.assert_structural_equal(other.mod, sch.mod)


def test_the_round_trip_notices_a_change_that_the_trace_lacks():
    sch = tiled()
    verify_trace_roundtrip(sch, matmul())
    loop = sch.get_sref(sch.get_loops("Y")[-1])
    sch.state.replace(loop, loop.stmt._replace(kind=int(rx.tir.ForKind.UNROLLED)))
    with pytest.raises(ValueError, match="kind"):
        verify_trace_roundtrip(sch, matmul())


def test_awkward_values_survive():
    sch = Schedule(func := matmul(te.var("n"), 12, te.var("m")))
    i, j, _ = sch.get_loops("Y")
    size = sch.sample_categorical(np.arange(2, 4).tolist(), [np.float32(0.5), 0.5])
    sch.split(j, [None, size * 2 + np.int64(1).item()])
    sch.split(i, [sch.get(i).extent, np.int64(1)])
    text = 'b0", x=__import__("os")\n\\ \N{SNOWMAN}\N{GRINNING FACE}'
    sch.annotate("Y", text, {"python": [text, "None", float("inf"), -1.5, True, (size,)]})
    verify_trace_roundtrip(sch, func)
    json.dumps(sch.trace.as_json(), allow_nan=False)
    again = replayed(sch.trace, matmul(te.var("n"), 12, te.var("m")))
    rx.assert_structural_equal(again.mod, sch.mod)


def test_an_index_map_is_written_as_a_lambda():
    tiles = IndexMap.from_func(lambda i, j: (j // 4, i, j % 4))
    both = IndexMap.from_func(lambda i: (i ^ 1,), inverse_index_map=lambda i: (i ^ 1,))
    assert as_code(tiles, {}) == "lambda i0, i1: [i1 // 4, i0, i1 % 4]"
    rx.assert_structural_equal(IndexMap.from_func(value_of(parsed(as_code(tiles, {})), {})), tiles)
    read = value_of(parsed(as_code(both, {})), {})
    rx.assert_structural_equal(read.inverse_index_map, both.inverse_index_map)


def test_decisions_can_be_changed_or_provided():
    trace = tiled().trace
    sample = trace.insts[2]
    assert extents(replayed(trace.with_decision(sample, [4, 2]))) == [4, 12, 2, 6]
    assert trace.get_decision(sample) == [2, 4]
    assert len(trace.with_decision(sample, [4, 2], remove_postproc=True).insts) == 7

    def provider(inst, inputs, attrs, decision):
        return [1, 8] if (inst, attrs, decision) == (sample, [2, 16], [2, 4]) else decision

    assert extents(replayed(trace, decision_provider=provider)) == [1, 12, 8, 6]
    fitted = replayed(trace, matmul(rows=6))
    assert list(fitted.trace.decisions.values()) == [[1, 6]]
    with pytest.raises(ScheduleError, match="not a random instruction"):
        trace.with_decision(trace.insts[0], 1)


def test_simplifying_drops_only_what_nothing_uses():
    sch = tiled()
    sch.get_consumers(sch.get_sblock("B_local"))
    sch.sample_categorical([1], [1.0])
    assert sch.trace.simplified().as_python() == LINES
    assert len(sch.trace.simplified().decisions) == 1


def test_a_trace_can_be_built_by_hand():
    block, loops, trace = SBlockRV(), [LoopRV() for _ in range(3)], Trace()
    trace.append(Instruction(InstructionKind.get("GetSBlock"), [], ["Y", "main"], [block]))
    trace.append(Instruction(InstructionKind.get("GetLoops"), [block], [], loops))
    trace.append(fuse := Instruction(InstructionKind.get("Fuse"), loops[:2], [True], [LoopRV()]))
    assert extents(replayed(trace)) == [96, 6]
    assert str(fuse) == "_ = sch.fuse(_, _, preserve_unit_iters=True)"
    assert (trace.pop(), Trace().pop()) == (fuse, None)
    assert extents(replayed(trace)) == [8, 12, 6]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("import os", "line 3.*no call of a step"),
        ("print(1)", "no call such as"),
        ("sch.spilt(l1, [2, 4])", "(?s)no step 'spilt'.*split"),
        ("sch.__init__(1)", "no step"),
        ("sch.annotate(l1, 'a', open('file', 'w'))", "is no value"),
        ("sch.annotate(l1, 'a', b0._key)", "is no value"),
        ("sch.annotate(l1, 'a', [0] * 10000000000)", "expected a number"),
        ("sch.annotate(l1, 'a', 9 ** 9 ** 9)", "is no value"),
        ("sch.annotate(l1, 'a', 1 // 0)", "damaged"),
        ("sch.annotate(l1, 'a', " + "-" * 5000 + "1)", "trace"),
        ("sch.split(l1)", "missing a required argument"),
        ("sch.split(l1, 4)", "must be a list"),
        ("both = sch.split(l1, [2, 4])", "a list to unpack"),
        ("a, b, c = sch.split(l1, [2, 4])", "gives 2 results here, not 3"),
        ("sch.unroll(l9)", "uses `l9`, which no earlier step gave"),
        ("sch.unroll(b0)", "expected a loop"),
        ("sch.sample_perfect_tile(l1, 1000000000)", "from 1 to 64 factors"),
        ("sch.unroll(l1); sch.parallel(l3)", "instruction 4 of the trace: parallel: loop `k`"),
        ("sch.unroll(", "not Python"),
        ("#" * 1_000_000, "at most 1,000,000 characters"),
        ("pass\n" * 10_000, "at most 10,000 instructions"),
    ],
    ids=lambda value: value[:40],
)
def test_a_bad_text_is_a_clear_error_and_changes_nothing(line, reason):
    sch = Schedule(func := matmul())
    with pytest.raises(ScheduleError, match=reason):
        Trace.from_python([*LINES[:2], line]).apply_to_schedule(sch)
    assert (sch.mod["main"], sch.trace.insts) == (func, [])


def test_damaged_json_is_a_clear_error_or_another_valid_schedule():
    random, refused, func = Random(0), 0, matmul()
    junk = [None, -1, 0, 3, 2.5, 10**30, "", "b0", "l1", "v4", '"', [], [[]], {}, {"python": 1}]
    for _ in range(80):
        damaged = part = json.loads(json.dumps([RECORDS, [[2, [2, 4]]]]))
        at = 0 if random.random() < 0.9 else 1
        while isinstance(part[at], list) and part[at] and random.random() < 0.9:
            part, at = part[at], random.randrange(len(part[at]))
        part[at] = random.choice(junk)
        try:
            Trace.apply_json_to_schedule(damaged, Schedule(func))
        except ScheduleError:
            refused += 1
    assert refused > 50


def test_json_that_is_too_large_or_no_trace_is_refused():
    huge = [0] * 100
    for _ in range(9):
        huge = [huge] * 100
    for bad, reason in ((huge, "at most"), ("[" * 100_000, "damaged"), (7, "damaged")):
        with pytest.raises(ScheduleError, match=reason):
            Trace.from_json(bad)


def test_references_follow_their_schedule():
    sch = Schedule(blur())
    i, j = map(sch.get_sref, loops := sch.get_loops(block := sch.get_sblock("across")))
    assert (sch.get_sref(block).parent, j.parent, i.seq_index, j.seq_index) == (j, i, 1, -1)
    assert sch.get_sref(sch.get(block)).same_as(sch.get_sref(block))
    assert not sch.copy().get_sref(block).same_as(sch.get_sref(block))
    sch.split(loops[1], [2, 4])
    assert (j.stmt, sch.get(i).body.extent.value) == (None, 2)
    sch.remove_rv(block)
    with pytest.raises(IndexError, match="was removed"):
        sch.get(block)


def test_a_scope_lists_the_dependences_of_its_blocks():
    sch = Schedule(matmul(relu=True))
    sch.decompose_reduction("Y", sch.get_loops("Y")[0])
    scope = sch.state.get_sblock_scope(sch.get_sref(sch.get_sblock("root")))
    found = scope.get_deps_by_src(sch.get_sref(sch.get_sblock("Y_init")))
    assert [(d.dst.stmt.name_hint, d.kind) for d in found] == [
        ("Y_update", DepKind.RAW),
        ("Y_update", DepKind.WAW),
        ("C", DepKind.RAW),
    ]
    assert len(scope.get_deps_by_dst(found[-1].dst)) == 2


def test_flags_say_what_is_proved_of_a_block():
    body = """
    for i in range(4):
        with T.sblock("first"):
            v = T.axis.spatial(10, i * i)
            A[v] = B[0]
    for i in range(10):
        with T.sblock("second"):
            v = T.axis.spatial(10, i)
            B[v] = A[v]
    """
    for func, expected in (
        (blur(), {"root": (True, True, True), "down": (True, True, True)}),
        (
            kernel(body, A="int32[10]", B="int32[10]"),
            {
                "root": (True, True, False),
                "first": (False, True, True),
                "second": (True, False, True),
            },
        ),
    ):
        sch = Schedule(func)
        srefs = {name: sch.get_sref(sch.get_sblock(name)) for name in expected}
        assert {name: sch.state._get_cached_flags(sref) for name, sref in srefs.items()} == expected


def test_partitioned_tiles_keep_their_inner_part_whole():
    sch = Schedule(matmul(rows=48), seed=0)
    loop = sch.get_loops("Y")[0]
    tiles = {tuple(map(sch.get, sch.sample_partitioned_tile(loop, 4, 2, 8))) for _ in range(40)}
    assert {(np.prod(tile), np.prod(tile[2:]) % 8) for tile in tiles} == {(48, 0)}
    assert len(tiles) > 10
    with pytest.raises(ScheduleError, match="multiple of 8"):
        sch.sample_partitioned_tile(loop, 4, 2, 8, decision=[2, 6, 2, 2])


def test_a_sampled_location_is_one_that_compute_at_takes():
    def decisions(func, block):
        for seed in range(16):
            sch = Schedule(func, seed=seed)
            sch.compute_at(block, place := sch.sample_compute_location(block))
            (decision,) = sch.trace.decisions.values()
            assert (sch.get_sref(place) == StmtSRef.inline_mark()) == (decision == -2)
            assert (sch.mod["main"] is func) == (decision == -1)
            yield decision

    assert set(decisions(blur(), "across")) == {-2, -1, 0, 1}
    assert set(decisions(matmul(relu=True), "Y")) == {-1, 0, 1}


@pytest.mark.parametrize(("scope", "is_covered"), [("shared", True), ("local", False)])
def test_threads_cover_a_buffer_together_if_they_share_it(scope, is_covered):
    body = f"""
    B = T.alloc_buffer((4,), "int32", scope="{scope}")
    for i in T.thread_binding(4, "threadIdx.x"):
        with T.sblock("B"):
            B[i] = A[i]
        with T.sblock("C"):
            C[i] = B[3 - i]
    """
    sch = Schedule(kernel(body, A="int32[4]", C="int32[4]"))
    assert sch.state._get_cached_flags(sch.get_sref(sch.get_block("C"))).region_cover == is_covered


def test_a_reference_follows_a_block_that_gets_other_axes():
    sch = Schedule(matmul())
    sref = sch.get_sref(sch.get_block("Y"))
    known = {sref}
    sch.reorder_block_iter_var("Y", [1, 0, 2])
    assert sref.stmt is sch.get(sch.get_block("Y"))
    other = Schedule(matmul())
    new = other.get(other.get_block("Y"))._replace(name_hint="new")
    sch.state.replace(sref, new, {sref.stmt: new})
    assert sref.stmt is new
    assert sch.state.get_sref(new) in known


def test_a_state_tells_its_options_and_wrong_ones_are_refused():
    state = Schedule._create_non_traced(matmul(), debug_mask="all", enable_check=False).state
    assert (state.debug_mask, state.enable_check) == (3, False)
    assert rx.tir.schedule.ScheduleState(matmul(), debug_mask=1).debug_mask == 1
    for options in ({"debug_mask": "some"}, {"debug_mask": -5}, {"seed": "7"}, {"seed": 1.5}):
        with pytest.raises(rx.Error, match="must be"):
            Schedule(matmul(), **options)
