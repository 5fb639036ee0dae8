"""Accesses through views and pointers, as accesses to the memory that they show."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from rx.arith import Dim, normal_form, to_expr
from rx.arith.builders import cast, if_then_else
from rx.arith.nodes import Call, PrimExpr, Var
from rx.ir import HANDLE, DataType, Error, UnsupportedError, rewrite
from rx.tir._buffer import Buffer, BufferLoad
from rx.tir._edit import flattened
from rx.tir._function import PrimFunc
from rx.tir._inspect import (
    LoadOrStore,
    is_one_element,
    length_of,
    operands,
    strides_of,
    substatements,
    walk,
)
from rx.tir._stmt import AllocBuffer, Bind, BufferStore, Evaluate, SBlock, Stmt, stmt_seq
from rx.tir.analysis._memory import owners, pointers_in, windows_in
from rx.tir.analysis._regions import with_inferred_regions
from rx.tir.calls import NATIVE_CALLS
from rx.tir.pointers import ACCESS, MOVED, addressed_by, handle_add_byte_offset, name_called
from rx.tir.transform._bits import joined, piece, with_piece
from rx.tir.transform._hoisting import held
from rx.tir.transform._vectors import lower_vectors
from rx.tir.transform._windows import (
    corners_of,
    is_laid_out_as,
    promises_of,
    real_offset,
    start_of,
    window_of,
    with_windows_measured,
)


def resolve_views(func: PrimFunc) -> PrimFunc:
    """Make each access and pointer name the buffer that a parameter or an allocation declares."""
    nodes = walk(func.body)
    declared = owners(func, nodes)
    if all(
        declared.get(node.data) is node if isinstance(node, Buffer) else node.dtype is not HANDLE
        for node in nodes
        if isinstance(node, (Buffer, Var, Call))
    ):
        return func
    if any(isinstance(node, LoadOrStore) and not is_one_element(node) for node in nodes):
        return resolve_views(lower_vectors(func))
    body = rewrite(with_windows_measured(func, nodes), _with_pointer_held, substatements)
    return func.with_body(rewrite(body, _Views(func, walk(body)).change, _values))


def _is_native(node: Any) -> bool:
    return name_called(node) in NATIVE_CALLS


def _values(node: Any) -> list[Any]:
    """Of an element whose address is taken, only the indices are computed."""
    element = addressed_by(node)
    return operands(node) if element is None else list(element.indices)


def _with_pointer_held(_: Stmt, stmt: Stmt) -> Stmt:
    """A name for an address keeps it, even if what it was computed from changes."""
    before: list[Stmt] = []

    def pinned(expr: Any) -> Any:
        if (element := addressed_by(expr)) is not None:
            return element.buffer.ptr_to([held(index, before) for index in element.indices])
        if name_called(expr) in (ACCESS, *MOVED):
            args = (pinned(a) if a.dtype == HANDLE else held(a, before) for a in expr.args)
            return expr._replace(args=tuple(args))
        return expr

    if isinstance(stmt, Bind) and stmt.var.dtype == HANDLE:
        stmt = stmt._replace(value=pinned(stmt.value))
    return stmt_seq(*before, stmt) if before else flattened(stmt)


class _Address(NamedTuple):
    data: Var
    offset: Dim  # In bytes.

    def moved(self, distance: Dim) -> _Address:
        return _Address(self.data, self.offset + distance)


class _Views:
    def __init__(self, func: PrimFunc, nodes: Sequence[Any]) -> None:
        self._windows, self._declared = windows_in(nodes), owners(func, nodes)
        self._named: dict[Var, _Address] = {}
        for node in nodes:
            is_pointer = isinstance(node, Bind) and node.var.dtype == HANDLE
            if is_pointer and (address := self._address(node.value)):
                self._named[node.var] = address
        views = (node for node in nodes if isinstance(node, Buffer) and not self._is_own(node))
        # The pointers on whose layout something relies, other than the indices of their owners.
        self._exposed = {data for data, _ in pointers_in(nodes)} | {view.data for view in views}
        self._lent = {data for data, _ in pointers_in(walk(*filter(_is_native, nodes)))}
        self._padded: dict[Buffer, Buffer] = {}  # Executors make temporaries dense.
        for data in {self._address_of_data(data).data for data in self._exposed}:
            buffer = self._declared.get(data)
            if buffer and buffer.strides and buffer not in func.buffer_map.values():
                self._declared[data] = self._padded[buffer] = _with_its_gaps(buffer)

    def _is_own(self, buffer: Buffer) -> bool:
        return self._is_declared(buffer) or window_of(buffer, self._windows) is not None

    def _is_declared(self, buffer: Buffer) -> bool:
        return self._declared.get(buffer.data) is buffer

    def change(self, old: Any, new: Any) -> Any:
        if isinstance(old, Buffer):
            return old
        if isinstance(new, LoadOrStore) and not self._is_declared(new.buffer):
            try:
                return self._access(new)
            except Error as error:
                raise error.at(new.span) from None
        if isinstance(old, Var) and (old in self._named or old in self._windows):
            return self._pointer(self._address_of_data(old))
        if (element := addressed_by(old)) is not None:
            return self._pointer(self._address_of(element.buffer, element.indices))
        if name_called(old) == ACCESS and (address := self._address(old)):
            unit, _, _, *rest = new.args
            if address.offset % unit.dtype.itemsize == 0:
                steps = self._resolved(to_expr(address.offset // unit.dtype.itemsize))
                return new._replace(args=(unit, address.data, steps, *rest))
        if name_called(old) == "tirx.tvm_call_packed":
            self._refuse_parts(old)
        if isinstance(old, Bind) and old.var in self._named:
            return Evaluate(0)
        if isinstance(new, AllocBuffer) and not self._is_declared(new.buffer):
            is_padded = type(new) is AllocBuffer and new.buffer in self._padded
            return AllocBuffer(self._padded[new.buffer]) if is_padded else Evaluate(0)
        if isinstance(new, SBlock):
            return self._block(old, new)
        return flattened(new) if isinstance(new, Stmt) else new

    def _block(self, old: SBlock, block: SBlock) -> SBlock:
        exposed = (window for window in old.match_buffers if window.buffer.data in self._exposed)
        checks = [check for window in exposed for check in promises_of(window, self._windows)]
        lent = (window for window in old.match_buffers if window.buffer.data in self._lent)
        checks = list(map(self._resolved, [*checks, *map(corners_of, lent)]))
        own = filter(self._is_declared, (self._padded.get(b, b) for b in block.alloc_buffers))
        block = block._replace(
            alloc_buffers=tuple(own), match_buffers=(), body=stmt_seq(*checks, block.body)
        )
        if all(self._is_declared(region.buffer) for region in (*block.reads, *block.writes)):
            return block
        return with_inferred_regions(block, self._declared)

    def _resolved(self, node: Any) -> Any:
        return rewrite(node, self.change, _values)

    # Addresses

    def _address(self, pointer: Any) -> _Address | None:
        """None for a pointer that is chosen, loaded or returned while the kernel runs."""
        name = name_called(pointer)
        if isinstance(pointer, Var):
            return self._address_of_data(pointer)
        if (element := addressed_by(pointer)) is not None:
            return self._address_of(element.buffer, element.indices)
        if name == ACCESS and (base := self._address(pointer.args[1])):
            return base.moved(normal_form(pointer.args[2]) * pointer.args[0].dtype.itemsize)
        if name in MOVED and (base := self._address(pointer.args[0])):
            return base.moved(normal_form(pointer.args[1]))
        return None

    def _address_of_data(self, data: Var) -> _Address:
        if (window := self._windows.get(data)) is None:
            return self._named.get(data) or _Address(data, 0)
        distance = real_offset(window, self._windows) - start_of(window.buffer)
        source = self._address_of_data(window.source.buffer.data)
        return source.moved(distance * window.buffer.dtype.itemsize)

    def _address_of(self, buffer: Buffer, indices: Sequence[PrimExpr]) -> _Address:
        buffer, indices = self._through_windows(buffer, indices)
        pairs = zip(indices, strides_of(buffer), strict=True)
        offset = start_of(buffer) + sum(normal_form(index) * stride for index, stride in pairs)
        return self._address_of_data(buffer.data).moved(offset * buffer.dtype.itemsize)

    def _pointer(self, address: _Address) -> PrimExpr:
        if address.offset == 0:
            return address.data
        return handle_add_byte_offset(address.data, self._resolved(to_expr(address.offset)))

    def _refuse_parts(self, call: Call) -> None:
        for arg in call.args:
            while isinstance(arg, Var) and (window := self._windows.get(arg)):
                source = window.source.buffer
                seen, whole = (list(map(normal_form, b.shape)) for b in (window.buffer, source))
                if seen != whole:
                    raise UnsupportedError(
                        f"a packed function takes a whole buffer, unlike `{window.buffer.name}`",
                        span=call.span,
                    )
                arg = source.data

    # Elements

    def _through_windows(self, buffer: Buffer, indices: Sequence[Any]) -> tuple[Buffer, list[Any]]:
        while window := window_of(buffer, self._windows):
            buffer, origin = window.source.buffer, [span.min for span in window.source.region]
            padded = [*[0] * (len(origin) - len(indices)), *indices]
            indices = [self._resolved(low) + i for low, i in zip(origin, padded, strict=True)]
        return buffer, list(indices)

    def _access(self, access: LoadOrStore) -> Any:
        view, indices = self._through_windows(access.buffer, access.indices)
        start = self._address_of_data(view.data)
        if (memory := self._declared.get(start.data)) is None:
            raise UnsupportedError(
                f"`{view.name}` is no parameter, no temporary, and no view of one",
                "give the kernel the array as a `T.Buffer`",
            )
        is_alike = start.offset == 0 and is_laid_out_as(view, memory)
        if is_alike and view.dtype == memory.dtype:
            return access._replace(buffer=memory, indices=tuple(indices))
        before: list[Stmt] = []
        size, word = view.dtype.itemsize, memory.dtype.itemsize
        if isinstance(access, BufferStore) and size > word:
            indices = [held(index, before) for index in indices]
        distance = self._address_of(view, indices).offset - start_of(memory) * word
        first, per_word = _whole_steps(distance, min(size, word)), max(word // size, 1)
        positions = (first // per_word + k for k in range(max(size // word, 1)))
        is_in_place = is_alike and size == word
        places = [indices] if is_in_place else [self._indices(memory, at) for at in positions]
        words = [BufferLoad(memory, place, span=access.span) for place in places]
        within = self._resolved(to_expr(first % per_word))
        if isinstance(access, BufferLoad):
            return _read(words, within, view.dtype)
        value = held(access.value, before) if size > word else access.value
        pairs = zip(_written(words, within, value), places, strict=True)
        return stmt_seq(*before, *(BufferStore(memory, v, at, span=access.span) for v, at in pairs))

    def _indices(self, memory: Buffer, position: Dim) -> list[PrimExpr]:
        """The indices of the element that lies some way after the first."""
        rest, indices = self._resolved(to_expr(position)), []
        if not memory.strides:
            for extent in memory.shape[:0:-1]:
                indices.append(rest % extent)
                rest //= extent
            return [rest, *indices[::-1]][: len(memory.shape)]
        for stride in memory.strides[:-1]:
            indices.append(rest // stride)
            rest %= stride
        return [*indices, to_expr(_whole_steps(normal_form(rest), normal_form(memory.strides[-1])))]


def _is_plain(seen: DataType, stored: DataType) -> bool:
    """Whether a cast gives the one for the other. TVM keeps its bools in bytes."""
    return seen == stored or (seen.is_bool and stored in ("int8", "uint8"))


def _read(words: Sequence[PrimExpr], within: PrimExpr, dtype: DataType) -> PrimExpr:
    """The value that fills some elements of another dtype, or lies `within` one."""
    if _is_plain(dtype, words[0].dtype):
        return cast(dtype, words[0])
    is_narrower = dtype.bits < words[0].dtype.bits
    return piece(words[0], within, dtype) if is_narrower else joined(words, dtype)


def _written(words: Sequence[PrimExpr], within: PrimExpr, value: PrimExpr) -> list[PrimExpr]:
    """What those elements hold once the value is stored."""
    stored = words[0].dtype
    if _is_plain(value.dtype, stored):
        return [value]
    if value.dtype.bits < stored.bits:
        return [with_piece(words[0], within, value)]
    if len(words) == 1:
        return [joined([value], stored)]
    return [piece(value, to_expr(k), stored) for k in range(len(words))]


def _whole_steps(distance: Dim, step: Dim) -> Dim:
    """A quotient that must be whole. If it is not, it is an index out of every range."""
    rest = distance % step
    if isinstance(rest, int) and rest:
        raise UnsupportedError("the view starts or lies between two elements of its memory")
    if rest == 0:
        return distance // step
    return normal_form(if_then_else(to_expr(rest) == 0, to_expr(distance // step), -(2**40)))


def _with_its_gaps(buffer: Buffer) -> Buffer:
    """A flat temporary that has room for a strided one."""
    length = start_of(buffer) + length_of(buffer)
    return buffer._replace(
        shape=(to_expr(length),), strides=(), elem_offset=None, axis_separators=()
    )
