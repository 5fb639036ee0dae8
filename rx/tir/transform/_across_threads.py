"""Reductions across threads, in two steps.

A block whose reduction axis runs over threads becomes a sum in each and `T.tvm_thread_allreduce`,
and that becomes a tree of steps in shared memory.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from rx.arith import builders, normal_form, substitute
from rx.arith.nodes import IntImm, PrimExpr, Var
from rx.ir import UnsupportedError, rewrite, structural_equal
from rx.tir._buffer import Buffer, BufferLoad, IterVar
from rx.tir._edit import assigned, copied, flattened, map_inside, renewed
from rx.tir._function import PrimFunc
from rx.tir._inspect import conjuncts, mentions, substatements
from rx.tir._reduce import CommReducer, combined
from rx.tir._stmt import (
    AllocBuffer,
    AttrStmt,
    Bind,
    Evaluate,
    For,
    ForKind,
    IfThenElse,
    SBlock,
    SBlockRealize,
    SeqStmt,
    Stmt,
    guarded,
    in_loops,
    stmt_seq,
)
from rx.tir.analysis._paths import Path, paths_from
from rx.tir.analysis._regions import with_inferred_regions
from rx.tir.analysis._updates import Update, update_of
from rx.tir.intrinsics import reinterpret
from rx.tir.threads import ALL_REDUCE, barrier, called_by, tag_of, thread_of, tvm_thread_allreduce
from rx.tir.transform._launches import Launch, with_launches
from rx.tir.transform._starts import missed_start

_MOST_LEVELS = 16  # Of the tree, for a number of threads that is not constant.


def lower_cross_thread_reduction(func: PrimFunc) -> PrimFunc:
    """Let each thread reduce its own terms, and `T.tvm_thread_allreduce` combine the results."""
    while True:
        paths = (path for path in paths_from((func.body,)) if isinstance(path[-1], SBlockRealize))
        reduction = next(filter(_Reduction.crosses_threads, map(_Reduction, paths)), None)
        if reduction is None:
            return func
        func = func.with_body(reduction.lowered_in(func.body))


class _Reduction:
    def __init__(self, path: Path) -> None:
        self._path, self._block = path, path[-1].block
        self._values: dict[Var, PrimExpr] = {}  # Of the axes and names around, by the loops.
        for stmt, inner in zip(path, (*path[1:], None), strict=True):
            if isinstance(stmt, SBlockRealize):
                for axis, value in zip(stmt.block.iter_vars, stmt.iter_values, strict=True):
                    self._values[axis.var] = self._expanded(value)
            elif isinstance(stmt, SeqStmt):
                for earlier in stmt.seq[: stmt.seq.index(inner)]:
                    if isinstance(earlier, Bind):
                        self._values[earlier.var] = self._expanded(earlier.value)
        axes = [axis for axis in self._block.iter_vars if axis.iter_type == IterVar.CommReduce]
        self._progress = [self._expanded(axis.var - axis.dom.min) for axis in axes]
        loops = (stmt for stmt in path if isinstance(stmt, For))
        self._loops = [loop for loop in loops if mentions(loop.loop_var, *self._progress)]
        self._threads = list(filter(thread_of, self._loops))

    def _expanded(self, node: Any) -> Any:
        return substitute(node, self._values)

    def crosses_threads(self) -> bool:
        if not self._threads or self._block.init is not None:
            return bool(self._threads)
        # Without an `init`, a block that writes a local buffer is one thread's part of the sum.
        update = update_of(self._block)
        return update is not None and update.elements[0].buffer.storage_scope != "local"

    def lowered_in(self, body: Stmt) -> Stmt:
        path, update = self._path, self._update()
        launch = next(n for n, stmt in enumerate(path) if tag_of(stmt))
        serial = [loop for loop in path[launch:] if loop in self._loops and not thread_of(loop)]
        region = path[path.index(serial[0]) :] if serial else path[-1:]
        loops = [stmt for stmt in region if isinstance(stmt, For)]
        # A thread keeps a partial result for each step of the other loops that it runs meanwhile.
        around = [loop for loop in loops if loop not in serial]
        steps = [loop for loop in around if not tag_of(loop).startswith(("thread", "block"))]
        index: Any = [loop.loop_var - loop.min for loop in steps] or [0]
        shape: Any = [loop.extent for loop in steps] or [1]
        partial = [_local(shape, element, "in_thread")[index] for element in update.elements]
        total = [_local([1], element, "of_block")[0] for element in update.elements]
        span, reducer = self._block.span, update.reducer
        start = assigned(partial, reducer.identity_element, span)
        step = assigned(partial, combined(reducer, partial, update.terms), span)
        over = [loop.loop_var for loop in self._threads]
        call = tvm_thread_allreduce(
            builders.const(len(total), "uint32"), *partial, True, *total, *over
        )
        nothing = reinterpret("handle", builders.const(0, "uint64"))
        meeting = AttrStmt(reducer, "reduce_scope", nothing, Evaluate(call, span))
        end = stmt_seq(meeting, self._write_back(update, total, region, [*serial, *self._threads]))
        missed = self._missed_start([loop for loop in self._loops if loop not in serial])

        def change(old: Any, new: Any) -> Any:
            new = combining(old, new)
            return stmt_seq(copied(missed[1]), new) if missed and old is missed[0] else new

        def combining(old: Any, new: Any) -> Any:
            if old is self._block:
                new = new._replace(init=None, body=step)
            if isinstance(new, SBlock) and new is not old:
                return with_inferred_regions(new)
            if old is not region[0]:
                return new if new is old else flattened(new)
            return stmt_seq(
                *(AllocBuffer(element.buffer) for element in (*partial, *total)),
                renewed(in_loops(around, start), (loop.loop_var for loop in around)),
                new,
                renewed(in_loops(around, end), (loop.loop_var for loop in around)),
            )

        return rewrite(body, change, substatements)  # type: ignore[no-any-return]

    def _missed_start(self, loops: Sequence[For]) -> tuple[For, Stmt] | None:
        """No result is written back if one of `loops`, the host's and the threads', is empty."""
        always_runs = all(isinstance(x.extent, IntImm) and x.extent.value > 0 for x in loops)
        return None if always_runs or self._block.init is None else missed_start(self._path)

    def _update(self) -> Update:
        update, problem = update_of(self._block), ""
        if update is None:
            problem = "it is no sum, product, minimum, maximum or other reducer that rx knows"
        elif any(
            mentions(loop.loop_var, *map(self._expanded, update.elements)) for loop in self._loops
        ):
            problem = "one loop drives both a reduction axis and the element that it writes"
        if problem or update is None:
            raise UnsupportedError(
                f'the block "{self._block.name_hint}" cannot reduce across threads: {problem}',
                span=self._block.span,
            )
        return update

    def _write_back(
        self, update: Update, total: list[BufferLoad], region: Path, done: Sequence[For]
    ) -> Stmt:
        """Combine what the loops that are `done` came to with the element's start."""
        first = {loop.loop_var: loop.min for loop in done}
        elements, span = list(map(self._expanded, update.elements)), self._block.span
        tests = [builders.equal(substitute(gone, first), 0) for gone in self._progress]
        result = assigned(elements, combined(update.reducer, elements, total), span)
        if (init := self._block.init) is not None:
            neutral = assigned(update.elements, update.reducer.identity_element, span)
            if len(done) == len(self._loops) and structural_equal(init, neutral):
                result = assigned(elements, total, span)
            else:
                result = stmt_seq(guarded(tests, substitute(self._expanded(init), first)), result)
        conditions = [self._expanded(test) for test in _conditions_on(region)]
        conditions = [c for c in conditions if not any(mentions(var, c) for var in first)]
        if elements[0].buffer.storage_scope != "local":
            many = (loop for loop in self._threads if normal_form(loop.extent) != 1)
            conditions += [builders.equal(loop.loop_var, loop.min) for loop in many]
        return guarded(conditions, result)


def _local(shape: Sequence[Any], like: BufferLoad, suffix: str) -> Buffer:
    return Buffer(shape, like.dtype, f"{like.buffer.name}_{suffix}", scope="local")


def _conditions_on(path: Path) -> list[PrimExpr]:
    found: list[PrimExpr] = []
    for stmt, inner in zip(path, (*path[1:], None), strict=True):
        if isinstance(stmt, SBlockRealize):
            found += conjuncts(stmt.predicate)
        elif isinstance(stmt, IfThenElse):
            is_taken = inner is stmt.then_case
            found += (
                conjuncts(stmt.condition) if is_taken else [builders.logical_not(stmt.condition)]
            )
    return found


def lower_all_reduce(func: PrimFunc) -> PrimFunc:
    """Replace the reductions across the threads of unified launches by stores and barriers."""
    return with_launches(func, lambda root: _Trees(Launch.at(root)).launch())


class _Trees:
    def __init__(self, launch: Launch) -> None:
        self._launch, self._scratch = launch, list[Buffer]()

    def launch(self) -> Stmt:
        body = self._statement(self._launch.body, None)
        return self._launch.around(stmt_seq(*map(AllocBuffer, self._scratch), body))

    def _statement(self, stmt: Stmt, reducer: CommReducer | None) -> Stmt:
        if isinstance(stmt, AttrStmt) and isinstance(stmt.node, CommReducer):
            return self._statement(stmt.body, stmt.node)
        if called_by(stmt) == ALL_REDUCE:
            return self._tree(stmt, reducer)
        return map_inside(stmt, lambda part: self._statement(part, reducer))

    def _tree(self, stmt: Any, reducer: CommReducer | None) -> Stmt:
        (count, *args), span = stmt.value.args, stmt.span
        n = count.value
        values, takes_part, results = args[:n], args[n], args[n + 1 : 2 * n + 1]
        if reducer is None:
            raise UnsupportedError(
                'this reduction across threads is in no "reduce_scope"', span=span
            )
        if len(reducer.result) != n or not all(isinstance(x, BufferLoad) for x in results):
            raise UnsupportedError(
                f"this reduction needs {len(reducer.result)} elements for its results",
                span=span,
            )
        threads = self._launch.threads
        over = [loop for loop in threads if mentions(loop.loop_var, *args[2 * n + 1 :])]
        group, groups = _flattened([loop for loop in threads if loop not in over])
        rank, size = _flattened(over)
        # Neighbouring threads get neighbouring elements, which lie in different banks.
        order = 1 if any(loop.thread_binding == "threadIdx.x" for loop in over) else -1
        shape = (groups, size)[::order]
        scratch = [Buffer(shape, v.dtype, "partial", scope="shared") for v in reducer.lhs]
        self._scratch += scratch

        def at(position: Any) -> list[BufferLoad]:
            return [BufferLoad(buffer, (group, position)[::order], span=span) for buffer in scratch]

        pairs = zip(values, reducer.identity_element, strict=True)
        given = [builders.if_then_else(takes_part, value, neutral) for value, neutral in pairs]
        known, level = normal_form(size), Var("level", "int32")
        levels = max(known - 1, 0).bit_length() if isinstance(known, int) else _MOST_LEVELS
        half = builders.shift_right((1 << levels) >> 1, level)
        step = IfThenElse(
            builders.logical_and(rank < half, rank + half < size),
            assigned(at(rank), combined(reducer, at(rank), at(rank + half)), span),
        )
        return stmt_seq(
            assigned(at(rank), given, span),
            barrier(),
            For(level, 0, levels, ForKind.UNROLLED, stmt_seq(step, barrier())),
            assigned(results, at(0), span),
            barrier(),
        )


def _flattened(loops: Sequence[For]) -> tuple[PrimExpr, PrimExpr]:
    """A thread's number among those of some loops, and how many there are."""
    number = builders.convert(0)
    for loop in loops:
        number = number * loop.extent + loop.loop_var
    return number, builders.convert(prod((loop.extent for loop in loops), start=1))
