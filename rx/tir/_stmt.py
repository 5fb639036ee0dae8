"""The statements of a kernel."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from functools import reduce
from typing import Any, ClassVar, TypeGuard

from rx.arith import normal_form, substitute
from rx.arith.builders import cast, convert
from rx.arith.builders import condition as as_condition
from rx.arith.nodes import And, IntImm, PrimExpr, Range, ScalarLike, StringImm, Var, same_indices
from rx.ir import (
    NO_ATTRS,
    ArgumentError,
    Attrs,
    Correspondence,
    KindError,
    Node,
    Span,
    as_attrs,
    as_text,
    attr_value,
    count,
    set_field,
)
from rx.tir._buffer import Buffer, BufferRegion, IterVar, accessed_dtype, as_indices, as_predicate

__all__ = [
    "AllocBuffer",
    "AssertStmt",
    "AttrStmt",
    "Bind",
    "Block",
    "BlockRealize",
    "BufferStore",
    "DeclBuffer",
    "Evaluate",
    "For",
    "ForKind",
    "IfThenElse",
    "MatchBufferRegion",
    "SBlock",
    "SBlockRealize",
    "SeqStmt",
    "Stmt",
    "While",
    "stmt_list",
    "stmt_seq",
]

_USUAL_ERROR = "RuntimeError"


# The tags of a GPU's blocks and threads, in the order in which a launch nests them.
DIRECTIONS = tuple(f"{kind}Idx.{axis}" for kind in ("block", "thread") for axis in "zyx")
_TAGS = (*DIRECTIONS, "vthread.z", "vthread.y", "vthread.x", "vthread", "cthread")


def check_tag(tag: str, span: Span | None = None) -> None:
    """Refuse a name that no GPU gives a thread."""
    if tag not in _TAGS:
        raise ArgumentError(
            f"{tag!r} is no thread",
            'write "blockIdx", "threadIdx" or "vthread", and ".x", ".y" or ".z"',
            span,
        )


class Stmt(Node):
    """A statement."""

    __slots__ = ()


def as_body(body: Any) -> Stmt:
    """Refuse what is no statement, which would never run."""
    if not isinstance(body, Stmt):
        remedy = "wrap an expression in `Evaluate`, and join a list with `stmt_seq`"
        raise KindError(f"a body is made of statements, not of a {type(body).__name__}", remedy)
    return body


class BufferStore(Stmt):
    """`buffer[indices] = value`. The value is cast to the buffer's dtype.

    All lanes are computed before any is written. One in which `predicate` is false is left out.
    """

    __slots__ = ("buffer", "indices", "value", "predicate")
    buffer: Buffer
    indices: tuple[PrimExpr, ...]
    value: PrimExpr
    predicate: PrimExpr | None

    def __init__(
        self,
        buffer: Buffer,
        value: ScalarLike,
        indices: Sequence[ScalarLike],
        predicate: ScalarLike = None,
        span: Span | None = None,
    ) -> None:
        indices = as_indices(buffer, indices)
        dtype = accessed_dtype(buffer, indices)
        if type(value) not in (int, float, bool):
            value = convert(value)
            if value.dtype.lanes != dtype.lanes:
                raise KindError(
                    f"`{buffer.name}` takes {count(dtype.lanes, 'lane')} here, "
                    f"but `{value}` has {value.dtype.lanes}",
                    "match them with `T.Broadcast`, `T.Shuffle` or a slice",
                )
        value = cast(dtype, value)
        predicate = None if predicate is None else as_predicate(predicate, dtype)
        self._init(buffer=buffer, indices=indices, value=value, predicate=predicate, span=span)

    def _matches(self, other: Any, known: Correspondence) -> bool:
        if type(other) is not type(self) or not (self.predicate is other.predicate is None):
            return known.same_fields(self, other)
        return (
            self.buffer._matches(other.buffer, known)
            and same_indices(self.indices, other.indices, known)
            and self.value._matches(other.value, known)
        )


class Bind(Stmt):
    """`var = value`, for the rest of the enclosing sequence."""

    __slots__ = ("value", "var")
    _binders = ("var",)
    value: PrimExpr
    var: Var

    def __init__(self, var: Var, value: ScalarLike, span: Span | None = None) -> None:
        if not isinstance(var, Var):
            raise KindError(f"`Bind` binds a variable, not a {type(var).__name__}")
        self._init(var=var, value=cast(var.dtype, value), span=span)


class AllocBuffer(Stmt):
    """A temporary buffer, for the rest of the enclosing sequence."""

    __slots__ = ("buffer", "annotations")
    _binders = ("buffer",)
    _added: ClassVar = {"annotations": NO_ATTRS}
    buffer: Buffer
    annotations: Attrs

    def __init__(self, buffer: Buffer, annotations: Any = None, span: Span | None = None) -> None:
        if isinstance(annotations, Span):  # Where it is for statements that have no annotations.
            annotations, span = None, annotations
        self._init(buffer=buffer, annotations=as_attrs(annotations), span=span)


class DeclBuffer(AllocBuffer):
    """A view of the memory at its buffer's `data`, for the rest of the enclosing sequence."""

    __slots__ = ()


class Evaluate(Stmt):
    """An expression computed for its effect. `Evaluate(0)` does nothing."""

    __slots__ = ("value",)
    value: PrimExpr

    def __init__(self, value: ScalarLike, span: Span | None = None) -> None:
        self._init(value=convert(value), span=span)


class AssertStmt(Stmt):
    """Fails with a message unless the condition holds."""

    __slots__ = ("condition", "message", "error_kind")
    condition: PrimExpr
    message: str
    error_kind: str | None  # Such as "ValueError". None stands for "RuntimeError".

    def __init__(
        self,
        condition: ScalarLike,
        message: Any = "",
        span: Any = None,
        *,
        error_kind: str = _USUAL_ERROR,
    ) -> None:
        """The message may be in parts. TVM's `(kind, condition, message_parts)` works too.

        So does `(condition, kind, message_parts)`, which is what TVM 0.25 really takes.
        """
        if isinstance(condition, StringImm):
            error_kind, condition, message, span = condition.value, message, span or (), None
        elif isinstance(span, (list, tuple)):
            error_kind, message, span = attr_value(message), span, None
        parts = message if isinstance(message, (list, tuple)) else [message]
        self._init(
            condition=as_condition(condition),
            message="".join(as_text(attr_value(part), "a message") for part in parts),
            error_kind=None if error_kind == _USUAL_ERROR else as_text(error_kind, "an error"),
            span=span,
        )

    @property
    def kind(self) -> StringImm:
        return StringImm(self.error_kind or _USUAL_ERROR)

    @property
    def message_parts(self) -> tuple[StringImm, ...]:
        return (StringImm(self.message),)


class AttrStmt(Stmt):
    """A hint about a body, or else a launch of threads, which `launched` makes."""

    __slots__ = ("node", "attr_key", "value", "body")
    _is_scope = True
    node: Any
    attr_key: str
    value: PrimExpr
    body: Stmt

    def __init__(
        self, node: Any, attr_key: str, value: ScalarLike, body: Stmt, span: Span | None = None
    ) -> None:
        key, body = as_text(attr_key, "an attribute's key"), as_body(body)
        self._init(node=attr_value(node), attr_key=key, value=convert(value), body=body, span=span)

    def _derive(self) -> None:
        if self.attr_key in _LAUNCHES and not getattr(self.node, "thread_tag", ""):
            raise ArgumentError(f"{self.attr_key!r} needs a thread's axis", "use `T.launch_thread`")
        if self.attr_key in _LAUNCHES:
            check_tag(self.node.thread_tag)


_LAUNCHES = ("thread_extent", "virtual_thread")


def launched(var: Var, tag: str, extent: PrimExpr, body: Stmt, span: Span | None = None) -> Stmt:
    """A body that runs once in each of some threads, which `var` numbers."""
    axis = IterVar(Range(extent), var, IterVar.ThreadIndex, tag)
    return AttrStmt(axis, _LAUNCHES[tag == "vthread"], extent, body, span)


def is_launch(stmt: object) -> TypeGuard[AttrStmt]:
    return isinstance(stmt, AttrStmt) and stmt.attr_key in _LAUNCHES


class SeqStmt(Stmt):
    """Statements in order. `stmt_seq` builds one without nesting."""

    __slots__ = ("seq",)
    seq: tuple[Stmt, ...]

    def __init__(self, seq: Iterable[Stmt], span: Span | None = None) -> None:
        self._init(seq=tuple(map(as_body, seq)), span=span)

    def __getitem__(self, index: int) -> Stmt:
        return self.seq[index]

    def __len__(self) -> int:
        return len(self.seq)

    def _matches(self, other: Any, known: Correspondence) -> bool:
        return type(other) is type(self) and known.each_matches(self.seq, other.seq)


def stmt_list(stmt: Stmt) -> list[Stmt]:
    """The statements of a sequence, however nested, or the one statement given."""
    return (
        [s for part in stmt.seq for s in stmt_list(part)] if isinstance(stmt, SeqStmt) else [stmt]
    )


def stmt_seq(*args: Stmt) -> Stmt:
    """One statement that runs all the given ones."""
    flat = [stmt for arg in args for stmt in stmt_list(arg)]
    return SeqStmt(flat) if len(flat) > 1 else flat[0] if flat else Evaluate(0)


class IfThenElse(Stmt):
    """`if condition: ... else: ...`"""

    __slots__ = ("condition", "then_case", "else_case")
    condition: PrimExpr
    then_case: Stmt
    else_case: Stmt | None

    def __init__(
        self,
        condition: ScalarLike,
        then_case: Stmt,
        else_case: Stmt | None = None,
        span: Span | None = None,
    ) -> None:
        self._init(
            condition=as_condition(condition),
            then_case=as_body(then_case),
            else_case=None if else_case is None else as_body(else_case),
            span=span,
        )


class While(Stmt):
    """`while condition: ...`"""

    __slots__ = ("condition", "body")
    condition: PrimExpr
    body: Stmt

    def __init__(self, condition: ScalarLike, body: Stmt, span: Span | None = None) -> None:
        self._init(condition=as_condition(condition), body=as_body(body), span=span)


class ForKind(IntEnum):
    """How a loop may run. Only threads that share memory compute otherwise than a serial one."""

    SERIAL = 0
    PARALLEL = 1
    VECTORIZED = 2
    UNROLLED = 3
    THREAD_BINDING = 4


class ThreadTag(str):
    """A tag such as "threadIdx.x". It also answers as the `IterVar` that TVM has in its place."""

    dom, iter_type = None, IterVar.ThreadIndex
    var: Var

    @property
    def thread_tag(self) -> str:
        return str(self)


class For(Stmt):
    """A loop of `extent` steps from `min`. One with another `step` is made to count from 0."""

    __slots__ = ("min", "extent", "kind", "thread_binding", "annotations", "loop_var", "body")
    _binders = ("loop_var",)
    _is_scope = True
    min: PrimExpr
    extent: PrimExpr
    kind: int  # A ForKind.
    thread_binding: str | None  # A ThreadTag.
    annotations: Attrs
    loop_var: Var
    body: Stmt
    step = None

    def __init__(
        self,
        loop_var: Var,
        min: ScalarLike,
        extent: ScalarLike,
        kind: int,
        body: Stmt,
        thread_binding: str | IterVar | None = None,
        annotations: Mapping[str, Any] | Attrs | None = None,
        step: ScalarLike = None,
        span: Span | None = None,
    ) -> None:
        if isinstance(step, Span):  # Where TVM had it before loops had steps.
            step, span = None, step
        if not (isinstance(loop_var, Var) and loop_var.dtype.is_int):
            raise KindError(f"a loop needs an integer variable, not `{loop_var}`")
        if step is not None and normal_form(convert(step)) != 1:
            body = substitute(body, {loop_var: min + loop_var * step})
            min, extent = 0, steps_in(convert(extent), attr_value(step))
        tag = getattr(thread_binding, "thread_tag", thread_binding)
        self._init(
            loop_var=loop_var,
            min=cast(loop_var.dtype, min),
            extent=cast(loop_var.dtype, extent),
            kind=int(kind),
            body=as_body(body),
            thread_binding=None if tag is None else as_text(tag, "a thread"),
            annotations=as_attrs(annotations),
            span=span,
        )

    def _derive(self) -> None:
        if not 0 <= self.kind < len(ForKind):
            raise ArgumentError(f"a loop's `kind` cannot be {self.kind}", "use a `ForKind`")
        if self.thread_binding is not None:  # Any tag, since stored files may have one.
            tag = ThreadTag(self.thread_binding)
            tag.var = self.loop_var
            set_field(self, "thread_binding", tag)

    def _matches(self, other: Any, known: Correspondence) -> bool:
        scope = known.mark()
        loop: Stmt = self
        while type(loop) is For:  # The loops of a nest end together.
            if not (
                type(other) is For
                and loop.min._matches(other.min, known)
                and loop.extent._matches(other.extent, known)
                and loop.kind == other.kind
                and loop.thread_binding == other.thread_binding
                and (
                    loop.annotations is other.annotations is NO_ATTRS
                    or loop.annotations._matches(other.annotations, known)
                )
                and loop.loop_var._defines(other.loop_var, known)
            ):
                return False
            loop, other = loop.body, other.body
        return loop is not self and loop._matches(other, known) and known.end_scope(scope)


def steps_in(extent: PrimExpr, step: ScalarLike) -> PrimExpr:
    """How many steps of a length start within a distance."""
    if not convert(step).dtype.is_int:
        raise KindError(f"the step of a loop must be an integer, not `{step}`")
    if not isinstance(step, int):
        return -(-extent // convert(step))  # Rounded up, whichever sign the step has.
    if step == 0:
        raise ArgumentError("the step of a loop cannot be 0")
    distance = -extent if step < 0 else extent
    return distance if abs(step) == 1 else (distance - 1) // abs(step) + 1  # Nothing overflows.


def loop_of_launch(launch: AttrStmt) -> For:
    """The loop that means the same."""
    axis, kind = launch.node, ForKind.THREAD_BINDING
    return For(axis.var, 0, launch.value, kind, launch.body, axis, span=launch.span)


def in_loops(loops: Sequence[For], body: Stmt) -> Stmt:
    """A body inside copies of some loops, of which the first is outermost."""
    for loop in reversed(loops):
        body = loop._replace(body=body)
    return body


def nest_of(stmt: Stmt) -> tuple[list[For], Stmt]:
    """The directly nested loops that start at a statement, and what the innermost holds."""
    loops = []
    while isinstance(stmt, For):
        loops.append(stmt)
        stmt = stmt.body
    return loops, stmt


def guarded(conditions: Iterable[PrimExpr], stmt: Stmt) -> Stmt:
    """A statement that runs only if all the conditions hold."""
    open_ones = [c for c in conditions if not (isinstance(c, IntImm) and c.value)]
    return IfThenElse(reduce(And, open_ones), stmt) if open_ones else stmt


class MatchBufferRegion(Node):
    """A buffer that is a view of a region of another."""

    __slots__ = ("source", "buffer")
    _binders = ("buffer",)
    source: BufferRegion
    buffer: Buffer

    def __init__(self, buffer: Buffer, source: BufferRegion) -> None:
        self._init(buffer=buffer, source=source)


class SBlock(Stmt):
    """A unit of computation over its own axes. `init` runs where each reduction axis starts."""

    __slots__ = (
        "name_hint",
        "iter_vars",
        "alloc_buffers",
        "match_buffers",
        "init",
        "body",
        "reads",
        "writes",
        "annotations",
    )
    _labels = ("span", "name_hint")
    _binders = ("alloc_buffers",)
    _is_scope = True
    name_hint: str
    iter_vars: tuple[IterVar, ...]
    alloc_buffers: tuple[Buffer, ...]
    match_buffers: tuple[MatchBufferRegion, ...]
    init: Stmt | None
    body: Stmt
    reads: tuple[BufferRegion, ...]
    writes: tuple[BufferRegion, ...]
    annotations: Attrs

    def __init__(
        self,
        iter_vars: Iterable[IterVar],
        reads: Iterable[BufferRegion],
        writes: Iterable[BufferRegion],
        name_hint: str,
        body: Stmt,
        init: Stmt | None = None,
        alloc_buffers: Iterable[Buffer] | None = None,
        match_buffers: Iterable[MatchBufferRegion] | None = None,
        annotations: Mapping[str, Any] | Attrs | None = None,
        span: Span | None = None,
    ) -> None:
        self._init(
            iter_vars=tuple(iter_vars),
            reads=tuple(reads),
            writes=tuple(writes),
            name_hint=as_text(name_hint, "a block's name"),
            body=as_body(body),
            init=None if init is None else as_body(init),
            alloc_buffers=tuple(alloc_buffers or ()),
            match_buffers=tuple(match_buffers or ()),
            annotations=as_attrs(annotations),
            span=span,
        )

    def _matches(self, other: Any, known: Correspondence) -> bool:
        scope = known.mark()
        return (
            type(other) is type(self)
            and known.each_matches(self.iter_vars, other.iter_vars)
            and known.each_defines(self.alloc_buffers, other.alloc_buffers)
            and known.each_matches(self.match_buffers, other.match_buffers)
            and (other.init is None if self.init is None else self.init._matches(other.init, known))
            and self.body._matches(other.body, known)
            and known.each_matches(self.reads, other.reads)
            and known.each_matches(self.writes, other.writes)
            and self.annotations._matches(other.annotations, known)
            and known.end_scope(scope)
        )


class SBlockRealize(Stmt):
    """A block run with its axes at `iter_values`, if the predicate holds."""

    __slots__ = ("iter_values", "predicate", "block")
    _is_open = True  # As in TVM, the bodies of equal kernels are equal.
    iter_values: tuple[PrimExpr, ...]
    predicate: PrimExpr
    block: SBlock

    def __init__(
        self,
        iter_values: Iterable[ScalarLike],
        predicate: ScalarLike,
        block: SBlock,
        span: Span | None = None,
    ) -> None:
        values = tuple(map(convert, iter_values))
        self._init(iter_values=values, predicate=as_condition(predicate), block=block, span=span)

    def _derive(self) -> None:
        if len(self.iter_values) != len(self.block.iter_vars):
            raise ArgumentError(f"the block {self.block.name_hint!r} needs one value for each axis")

    def _matches(self, other: Any, known: Correspondence) -> bool:
        return (
            type(other) is type(self)
            and same_indices(self.iter_values, other.iter_values, known)
            and self.predicate._matches(other.predicate, known)
            and self.block._matches(other.block, known)
        )


Block, BlockRealize = SBlock, SBlockRealize  # The names before TVM 0.25.


def statements_in(root: Stmt) -> Iterator[Stmt]:
    """A statement and all that are inside it, each before its parts."""
    pending = [root]
    while pending:
        stmt = pending.pop()
        yield stmt
        if isinstance(stmt, For):
            pending.append(stmt.body)
        elif isinstance(stmt, SeqStmt):
            pending += stmt.seq
        elif isinstance(stmt, SBlockRealize):
            pending.append(stmt.block)
        elif not isinstance(stmt, BufferStore):
            pending += [p for name in stmt._fields if isinstance(p := getattr(stmt, name), Stmt)]
