"""Replacing loops by a tensor intrinsic whose description they match."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rx.arith import (
    OPAQUE,
    Dim,
    all_of,
    atoms,
    builders,
    normal_form,
    refolded,
    replace,
    to_expr,
    variables_in,
)
from rx.arith.nodes import BinaryOpExpr, IntImm, PrimExpr, Range, Var
from rx.ir import INT32, INT64, Attrs, Node, rewrite, structural_equal
from rx.tir._buffer import Buffer, BufferRegion
from rx.tir._function import PrimFunc
from rx.tir._inspect import LoadOrStore, is_stable, walk
from rx.tir._stmt import (
    AllocBuffer,
    Bind,
    BufferStore,
    For,
    MatchBufferRegion,
    SBlock,
    SBlockRealize,
    Stmt,
    statements_in,
)
from rx.tir._tensor_intrin import TensorIntrin
from rx.tir.analysis._accesses import Kernel
from rx.tir.analysis._sweep import facts_of
from rx.tir.schedule._base import ScheduleBase
from rx.tir.schedule._blockize import blockize
from rx.tir.schedule._indices import spell
from rx.tir.schedule._instruction import step
from rx.tir.schedule._tree import Block, Handle, LoopRV, ScheduleError, name_of, replaced
from rx.tir.transform._blocks import lower_blocks


class TensorizeSteps(ScheduleBase):
    @step("Tensorize", "block_or_loop")
    def tensorize(
        self, block_or_loop: Block | LoopRV, tensor_intrin: str, preserve_unit_iters: bool = True
    ) -> None:
        """Replace a block's body, or a loop, by the registered intrinsic that it matches."""
        intrinsic = TensorIntrin.get(tensor_intrin)
        name, stmt = self._resolve(block_or_loop, Handle)
        kernel, realize = self._kernel(name), stmt
        if isinstance(stmt, For):
            body, realize, _ = blockize(kernel, stmt, preserve_unit_iters)
            kernel = kernel.with_body(body)
        try:
            windows = _windows_of(intrinsic.desc, kernel.func, realize.block.body)
        except ScheduleError as error:
            problem = f"{name_of(stmt)} is not {tensor_intrin!r}: {error.message}"
            raise ScheduleError(problem) from None
        _check_apart(intrinsic.desc, windows)
        self._commit(name, _implemented(kernel, realize, intrinsic.impl, windows))


def _check_apart(desc: PrimFunc, windows: Sequence[BufferRegion]) -> None:
    """An implementation may count on its outputs being none of its other buffers."""
    written = {node.buffer for node in walk(desc.body) if isinstance(node, BufferStore)}
    for param, window in zip(desc.buffer_map.values(), windows, strict=True):
        if param in written and sum(w.buffer.data is window.buffer.data for w in windows) > 1:
            raise ScheduleError(
                f"`{window.buffer.name}` would be both an output of the intrinsic and another of "
                "its buffers",
                "give it a copy with `cache_read`",
            )


def _implemented(
    kernel: Kernel, realize: SBlockRealize, impl: PrimFunc, windows: Sequence[BufferRegion]
) -> Stmt:
    impl = _instance(impl, windows)
    views = map(MatchBufferRegion, impl.buffer_map.values(), windows)
    block, given = realize.block, _root_of(impl)
    block = block._replace(
        body=given.body,
        alloc_buffers=(*block.alloc_buffers, *given.alloc_buffers),
        match_buffers=(*block.match_buffers, *views, *given.match_buffers),
        annotations=Attrs({**given.annotations, **block.annotations}),
    )
    return replaced(kernel.place(realize).path, realize._replace(block=block))


def _root_of(func: PrimFunc) -> SBlock:
    """A block without axes that does all that a kernel does."""
    match func.body:
        case SBlockRealize(
            iter_values=(), predicate=IntImm(value=1), block=SBlock(init=None) as root
        ):
            return root
    return SBlock((), (), (), "root", func.body)


def _instance(impl: PrimFunc, windows: Sequence[BufferRegion]) -> PrimFunc:
    """A copy with variables of its own, and the windows' shapes. Its offsets are as wide."""
    pairs = list(zip(impl.buffer_map.values(), windows, strict=True))
    shapes = {p: [r.extent for r in w.region[len(w.region) - len(p.shape) :]] for p, w in pairs}
    sizes = {
        size: builders.cast(size.dtype, extent)
        for param, shape in shapes.items()
        for size, extent in zip(param.shape, shape, strict=True)
        if isinstance(size, Var)
    }
    wide = {id(p.elem_offset) for p, w in pairs if any(r.min.dtype == INT64 for r in w.region)}

    def change(old: Any, new: Any) -> Any:
        if isinstance(old, Var):
            fresh = old._replace(dtype=INT64 if id(old) in wide else old.dtype)
            return sizes.get(old, fresh)
        if isinstance(old, Buffer) and old in shapes:
            return new._replace(shape=tuple(shapes[old]))
        if isinstance(new, BinaryOpExpr) and {new.a.dtype, new.b.dtype} != {old.a.dtype}:
            return refolded(new)
        return new

    return rewrite(impl, change)  # type: ignore[no-any-return]


def _windows_of(desc: PrimFunc, func: PrimFunc, body: Stmt) -> list[BufferRegion]:
    """For each buffer of a description, the part of a kernel's buffer on which `body` does that.

    Both are compared as plain loops, so how they are divided into blocks makes no difference.
    """
    if any(isinstance(stmt, SBlock) and stmt.match_buffers for stmt in statements_in(body)):
        raise ScheduleError("a block in it has a `match_buffer` already")
    match = _Match(desc)
    match.nodes(lower_blocks(desc).body, lower_blocks(func.with_body(body)).body)
    return list(map(match.window, desc.buffer_map.values()))


class _Match:
    """In each pair of arguments, the description's comes first."""

    def __init__(self, desc: PrimFunc) -> None:
        self._params = set(desc.buffer_map.values())
        self._sizes = {n for buffer in self._params for n in buffer.shape if isinstance(n, Var)}
        self._values: dict[Any, Any] = {}  # For variables and temporaries.
        self._local: set[object] = set()  # The atoms of the variables that the body defines.
        self._facts = facts_of((), ())
        self._origins: dict[Buffer, tuple[Buffer, list[Dim], list[PrimExpr]]] = {}

    def window(self, param: Buffer) -> BufferRegion:
        sizes = {var for extent in param.shape for var in variables_in(extent)}
        if param not in self._origins or not sizes <= self._values.keys():
            raise ScheduleError(f"the description does not show where its `{param.name}` is")
        buffer, origin, indices = self._origins[param]
        extents = [*[1] * (len(origin) - len(param.shape)), *map(self._dim, param.shape)]
        return BufferRegion(
            buffer,
            [
                Range.from_min_extent(spell(start, index.dtype), to_expr(extent, index.dtype))
                for start, index, extent in zip(origin, indices, extents, strict=True)
            ],
        )

    def nodes(self, wanted: Any, found: Any) -> None:
        pending = [(wanted, found)]
        while pending:
            pending += reversed(self._parts(*pending.pop()))

    def _parts(self, wanted: Any, found: Any) -> list[tuple[Any, Any]]:
        """What is left to compare of two nodes."""
        if isinstance(wanted, Var) and wanted in self._values:
            is_same = wanted.dtype == found.dtype and self._dim(wanted) == normal_form(found)
            return _require(is_same, wanted, found)
        if _are_indices(wanted, found) and self._gap(wanted, found) == 0:
            return []
        _require(type(wanted) is type(found), wanted, found)
        if isinstance(wanted, For):
            return self._loops(wanted, found)
        if isinstance(wanted, Bind):
            self._define(wanted.var, found.var)
            return [(wanted.value, found.value)]
        if isinstance(wanted, AllocBuffer):
            self._values[wanted.buffer] = found.buffer
            return _require(wanted.buffer.dtype == found.buffer.dtype, wanted, found)
        if isinstance(wanted, LoadOrStore):
            stored = [(wanted.value, found.value)] if isinstance(wanted, Stmt) else []
            return [*self._accesses(wanted, found), *stored, (wanted.predicate, found.predicate)]
        if isinstance(wanted, tuple):
            _require(len(wanted) == len(found), wanted, found)
            return list(zip(wanted, found, strict=True))
        if not isinstance(wanted, Node) or not variables_in(wanted) or isinstance(wanted, Var):
            return _require(structural_equal(wanted, found), wanted, found)
        names = (name for name in (*wanted._fields, "dtype") if hasattr(wanted, name))
        return [(getattr(wanted, name), getattr(found, name)) for name in dict.fromkeys(names)]

    def _loops(self, wanted: For, found: For) -> list[tuple[Any, Any]]:
        extent = normal_form(found.extent)
        is_fixed = is_stable(found.extent) and self._local.isdisjoint(atoms(extent))
        if wanted.extent in self._sizes and is_fixed:
            self._values.setdefault(wanted.extent, found.extent)
        if self._dim(wanted.extent) != extent:
            raise ScheduleError(
                f"loop `{found.loop_var.name}` has {extent} steps, "
                f"but the description's has {self._dim(wanted.extent)}"
            )
        self._define(wanted.loop_var, found.loop_var)
        if isinstance(extent, int) and extent > 0:
            counter = normal_form(found.loop_var)
            self._facts.assume(all_of([counter >= 0, counter < extent]))
        return [(wanted.thread_binding, found.thread_binding), (wanted.body, found.body)]

    def _accesses(self, wanted: Any, found: Any) -> list[tuple[Any, Any]]:
        param, buffer = wanted.buffer, found.buffer
        if param not in self._params:
            _require(self._values.get(param) is buffer, wanted, found)
            return [(wanted.indices, found.indices)]
        if (param.dtype, param.scope()) != (buffer.dtype, buffer.scope()):
            raise ScheduleError(
                f"`{buffer.name}` is {buffer.dtype} in the scope {buffer.scope()!r}, but the "
                f"description's `{param.name}` is {param.dtype} in {param.scope()!r}"
            )
        leading = len(found.indices) - len(wanted.indices)
        _require(
            leading >= 0 and all(buffer is not b for b in self._values.values()), wanted, found
        )
        origin = [self._facts.simplify(normal_form(index)) for index in found.indices]
        gathered = []
        for position, index in enumerate(wanted.indices, leading):
            if _are_indices(index):
                origin[position] = self._gap(index, found.indices[position])
            else:
                origin[position] = 0
                gathered.append((index, found.indices[position]))
        is_fixed = all(
            self._local.isdisjoint(atoms(start)) and is_stable(spell(start, index.dtype))
            for start, index in zip(origin, found.indices, strict=True)
        )
        known = self._origins.setdefault(param, (buffer, origin, found.indices))
        _require(is_fixed and known[0] is buffer and known[1] == origin, wanted, found)
        return gathered

    def _define(self, wanted: Var, found: Var) -> None:
        self._values[wanted] = found
        self._local.add(found._atom)

    def _gap(self, wanted: PrimExpr, found: PrimExpr) -> Dim:
        return self._facts.simplify(normal_form(found) - self._dim(wanted))

    def _dim(self, expr: PrimExpr) -> Dim:
        """An index of the description, in the kernel's terms, whose integers may be wider."""
        known = {
            v._atom: normal_form(self._values[v]) for v in variables_in(expr) if v in self._values
        }
        return replace(normal_form(expr), known)


def _are_indices(*parts: Any) -> bool:
    """Whether expressions are integers of one dtype, which their normal forms tell all about."""
    if not all(isinstance(part, PrimExpr) and part.dtype in (INT32, INT64) for part in parts):
        return False
    is_opaque = any(atom.kind == OPAQUE for part in parts for atom in atoms(normal_form(part)))
    return not is_opaque and len({part.dtype for part in parts}) == 1


def _require(holds: bool, wanted: Any, found: Any) -> list[Any]:
    if not holds:
        raise ScheduleError(
            f"it has `{_shown(found)}` where the description has `{_shown(wanted)}`"
        )
    return []


def _shown(part: Any) -> str:
    if isinstance(part, tuple):
        return "; ".join(map(_shown, part))
    lines = [line for line in str(part).splitlines() if line.strip()] or [""]
    return next((line for line in lines if line.endswith(":")), lines[-1]).strip()
