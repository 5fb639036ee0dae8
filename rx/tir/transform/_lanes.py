"""What one lane of a vector expression is, as a scalar expression."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rx.arith import Dim, normal_form
from rx.arith.builders import cast, const, if_then_else
from rx.arith.nodes import Broadcast, Call, IntImm, Let, PrimExpr, Ramp, Shuffle, Var
from rx.ir import INT32, BoundsError, KindError, Steps, UnsupportedError, rewrite, trampoline
from rx.tir._buffer import Buffer, BufferLoad
from rx.tir._inspect import operands
from rx.tir.pointers import addressed_by
from rx.tir.transform._bits import joined, piece

FIRST = const(0)
_MOST_PARTS = 200_000  # Shuffles of shuffles multiply.


class Lanes:
    def __init__(self) -> None:
        self.vectors: dict[Var, PrimExpr] = {}  # What each vector variable stands for.
        self._known: dict[tuple[int, Dim], tuple[PrimExpr, PrimExpr]] = {}

    def of(self, expr: PrimExpr, lane: PrimExpr = FIRST) -> PrimExpr:
        """A lane of a vector; or a scalar, without the vectors that it is made from."""
        return trampoline(self._lane(expr, lane))

    def indices(self, buffer: Buffer, indices: Sequence[PrimExpr], lane: PrimExpr) -> list[Any]:
        """Where in `buffer.of_scalars` a lane of an access is."""
        return trampoline(self._indices(buffer, indices, lane))

    def _lane(self, expr: PrimExpr, lane: PrimExpr) -> Steps[PrimExpr]:
        lane = lane if expr.dtype.lanes > 1 else FIRST
        key = id(expr), normal_form(lane)
        if key not in self._known:
            if len(self._known) > _MOST_PARTS:
                raise UnsupportedError(
                    f"written lane by lane, the kernel has over {_MOST_PARTS:,} parts",
                    "store the result of each `T.Shuffle` in a buffer",
                )
            self._known[key] = expr, (yield self._computed(expr, lane))
        return self._known[key][1]

    def _computed(self, expr: Any, lane: PrimExpr) -> Steps[Any]:
        if isinstance(expr, Var) and expr.dtype.lanes > 1:
            if expr not in self.vectors:
                remedy = "pass a vector in a buffer"
                raise UnsupportedError(f"the vector `{expr.name}` has no value", remedy)
            return (yield self._lane(self.vectors[expr], lane))
        if isinstance(expr, Let) and expr.var.dtype.lanes > 1:
            self.vectors[expr.var] = expr.value
            return (yield self._lane(expr.body, lane))
        if isinstance(expr, Broadcast):
            return (yield self._lane(expr.value, lane))
        if isinstance(expr, Ramp):
            base, stride = (
                (yield self._lane(expr.base, lane)),
                (yield self._lane(expr.stride, lane)),
            )
            return base + cast(base.dtype, lane) * stride
        if isinstance(expr, Shuffle):
            return (yield self._shuffled(expr.vectors, list(map(_constant, expr.indices)), lane))
        if isinstance(expr, BufferLoad):
            return (yield self._loaded(expr, lane))
        if (element := addressed_by(expr)) is not None:
            first = yield self._loaded(element._replace(predicate=None), FIRST)
            return expr._replace(args=(first, *expr.args[1:]))
        if isinstance(expr, Call) and (value := (yield self._across(expr, lane))) is not None:
            return value
        return (yield self._each_operand(expr, lane))

    def _each_operand(self, expr: PrimExpr, lane: PrimExpr) -> Steps[Any]:
        parts, values = [part for part in operands(expr) if isinstance(part, PrimExpr)], {}
        for part in parts:
            is_value = not (isinstance(part, Call) and part.op.name == "tirx.type_annotation")
            if is_value and part.dtype.lanes not in (1, expr.dtype.lanes):
                raise UnsupportedError(f"`{expr}` cannot take a {part.dtype}", span=expr.span)
            values[id(part)] = (yield self._lane(part, lane)) if is_value else part
        new = rewrite(
            expr, lambda old, new: values.get(id(old), new), lambda n: parts if n is expr else ()
        )
        return new._replace(dtype=expr.dtype.element) if expr.dtype.lanes > 1 else new

    def _indices(self, buffer: Buffer, indices: Sequence[Any], lane: PrimExpr) -> Steps[list[Any]]:
        width, scalars = buffer.dtype.lanes, []
        for index in indices:
            scalars.append((yield self._lane(index, lane // width)))
        is_several = bool(indices) and indices[-1].dtype.lanes > 1
        return scalars if width == 1 else [*scalars, lane % width if is_several else lane]

    def _loaded(self, load: BufferLoad, lane: PrimExpr) -> Steps[PrimExpr]:
        indices = yield self._indices(load.buffer, load.indices, lane)
        value = BufferLoad(load.buffer.of_scalars, indices, span=load.span)
        if load.predicate is None:
            return value
        return if_then_else((yield self._lane(load.predicate, lane)), value, cast(value.dtype, 0))

    def _across(self, call: Call, lane: PrimExpr) -> Steps[PrimExpr | None]:
        """The lane of an intrinsic that does not work lane by lane."""
        name, args, lanes = call.op.name.removeprefix("tirx."), call.args, call.dtype.lanes
        if name in ("vectorlow", "vectorhigh", "vectorcombine"):
            given = sum(arg.dtype.lanes for arg in args)
            is_fit = given == (lanes if name == "vectorcombine" else 2 * lanes)
            if not is_fit or any(arg.dtype.element != call.dtype.element for arg in args):
                raise KindError(f"`{call}` cannot give {call.dtype}", span=call.span)
            start = lanes if name == "vectorhigh" else 0
            return (yield self._shuffled(args, range(start, start + lanes), lane))  # type: ignore[no-any-return]
        if name == "get_active_lane_mask":
            base, limit = (yield self._lane(args[0], lane)), (yield self._lane(args[1], lane))
            return if_then_else(base < limit, cast(base.dtype, lane) < limit - base, False)
        if name == "dp4a":
            total = yield self._lane(args[2], lane)
            for byte in map(const, range(4)):
                a, b = (yield self._lane(args[0], byte)), (yield self._lane(args[1], byte))
                total += cast(INT32, a) * cast(INT32, b)
            return total  # type: ignore[no-any-return]
        if name == "reinterpret" and (given := args[0].dtype.lanes) != lanes:
            if given < lanes:
                whole = yield self._lane(args[0], lane // (lanes // given))
                return piece(whole, lane % (lanes // given), call.dtype.element)
            pieces = []
            for k in range(given // lanes):
                pieces.append((yield self._lane(args[0], lane * (given // lanes) + k)))
            return joined(pieces, call.dtype.element)
        return None

    def _shuffled(
        self, vectors: Sequence[PrimExpr], picks: Sequence[int], lane: PrimExpr
    ) -> Steps[PrimExpr]:
        sources = [(vector, k) for vector in vectors for k in range(vector.dtype.lanes)]
        if bad := [pick for pick in picks if not 0 <= pick < len(sources)]:
            raise BoundsError(f"`T.Shuffle` picks lane {bad[0]} of {len(sources)}")
        chosen = [sources[pick] for pick in picks]
        if isinstance(lane, IntImm):
            return (yield self._lane(chosen[lane.value][0], const(chosen[lane.value][1])))  # type: ignore[no-any-return]
        result = None
        for start, end, step in reversed(_even_runs(chosen)):
            vector, first = chosen[start]
            value = yield self._lane(vector, first + (lane - start) * step)
            result = value if result is None else if_then_else(lane < end, value, result)
        return result  # type: ignore[return-value]


def _constant(index: PrimExpr) -> int:
    if not isinstance(value := normal_form(index), int):
        remedy = "store the vector, and index its buffer"
        raise UnsupportedError(f"an index of `T.Shuffle` must be constant, not `{index}`", remedy)
    return value


def _even_runs(chosen: Sequence[tuple[PrimExpr, int]]) -> list[tuple[int, int, int]]:
    """The start, end and step of each run of lanes that go through one vector in even steps."""
    runs: list[tuple[int, int, int]] = []
    for position, (vector, lane) in enumerate(chosen):
        if runs and vector is chosen[position - 1][0]:
            start, _, step = runs[-1]
            gap = lane - chosen[position - 1][1]
            if gap == step or position == start + 1:
                runs[-1] = start, position + 1, gap
                continue
        runs.append((position, position + 1, 0))
    return runs
