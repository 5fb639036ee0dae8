"""A kernel in the making, and the scopes that `T` adds to it: for a script, or for a builder."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from rx.arith import nodes, normal_form, substitute, to_expr, variables_in
from rx.arith.builders import cast, const, convert, maximum, unify
from rx.arith.nodes import Add, FloorMod, IntImm, Mul, PrimExpr, Range, Var
from rx.ir import DataType, KindError, ScriptError, Span, Type, children, reader, structural_equal
from rx.script._cells import python_integer
from rx.tir import (
    AllocBuffer,
    AttrStmt,
    Bind,
    Buffer,
    BufferRegion,
    For,
    ForKind,
    IterVar,
    MatchBufferRegion,
    PrimFunc,
    SBlock,
    SBlockRealize,
    Stmt,
    infer_regions,
    jump_of,
    launched,
    steps_in,
    stmt_list,
    stmt_seq,
    walk,
)

_by_hand: ContextVar[Draft | None] = ContextVar("kernel_draft", default=None)


def draft_at_work() -> Draft | None:
    draft = reader.get() or _by_hand.get()
    return draft if isinstance(draft, Draft) else None


def current_draft(construct: str) -> Draft:
    if (draft := draft_at_work()) is None:
        raise ScriptError(f"`T.{construct}` belongs inside a `@T.prim_func`")
    return draft


class Scope:
    """What has a body. The parser opens it for a script, and `with` does for plain Python."""

    _repeats = False  # Whether the body may run more than once.
    _takes_jumps = False  # Whether `break` and `continue` in the body are its own.

    @property
    def _may_be_skipped(self) -> bool:
        return False

    def _open(self, draft: Draft) -> Any:
        """What `as` names."""

    def _around(self, draft: Draft, body: list[Stmt], span: Span | None) -> list[Stmt]:
        """The statements that stand for the scope, once its body is complete."""
        raise NotImplementedError

    def __enter__(self) -> Any:
        draft = current_draft(type(self).__name__)
        value = self._open(draft)
        if self._repeats:
            draft.memory_changes()
        draft.scopes.append(self)
        draft.bodies.append([])
        return value

    def __exit__(self, failure: Any, *error: object) -> None:
        draft = current_draft(name := type(self).__name__)
        if draft.scopes[-1:] == [self]:
            draft.scopes.pop()
            draft.blocks = [block for block in draft.blocks if block is not self]
            body = draft.bodies.pop()
            if failure is None:
                draft.bodies[-1] += self._around(draft, body, None)
        elif failure is None:
            raise ScriptError(f"this `T.{name}` is not the innermost that is open")


class Block(Scope):
    """What the statements of a block have declared about it so far."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.axes: list[tuple[IterVar, PrimExpr]] = []
        self.predicate: PrimExpr | None = None
        self.reads: list[BufferRegion] | None = None
        self.writes: list[BufferRegion] | None = None
        self.init: Stmt | None = None
        self.buffers: list[Buffer] = []
        self.matches: list[MatchBufferRegion] = []
        self.annotations: dict[str, Any] = {}
        self.depth = 1  # Of the list of statements that is its body.

    def _declare(self, construct: str, field: str, value: Any) -> None:
        if getattr(self, field) is not None:
            raise ScriptError(f"the block has a `T.{construct}` already", "merge the two")
        setattr(self, field, value)

    @property
    def _may_be_skipped(self) -> bool:
        return self.predicate is not None and not (
            isinstance(self.predicate, IntImm) and self.predicate
        )

    def _open(self, draft: Draft) -> None:
        self.depth = len(draft.bodies) + 1
        draft.blocks.append(self)

    def _around(self, draft: Draft, body: list[Stmt], span: Span | None) -> list[Stmt]:
        draft.last_block = self
        return [self._realize(stmt_seq(*body), draft.arrays, span)]

    def _realize(
        self, body: Stmt, arrays: Mapping[Var, Buffer], span: Span | None = None
    ) -> SBlockRealize:
        reads, writes = self.reads, self.writes
        if reads is None or writes is None:
            inferred = infer_regions(body, self.init, self.buffers, self.matches, arrays)
            reads, writes = (
                inferred[0] if reads is None else reads,
                inferred[1] if writes is None else writes,
            )
        axes = [axis for axis, _ in self.axes]
        block = SBlock(
            axes,
            reads,
            writes,
            self.name,
            body,
            self.init,
            self.buffers,
            self.matches,
            self.annotations,
        )
        predicate = const(True) if self.predicate is None else self.predicate
        return SBlockRealize([value for _, value in self.axes], predicate, block, span)


class Draft:
    """A kernel's signature and statements so far, and the scopes that are open."""

    def __init__(self) -> None:
        self.params: list[Var] = []
        self.buffer_map: dict[Var, Buffer] = {}
        self._temporaries: dict[Var, Buffer] = {}  # And windows, by their `data`.
        self.ret_type: Type | None = None
        self.attrs: dict[str, Any] = {}
        self.bodies: list[list[Stmt]] = []
        self.scopes: list[Scope] = []
        self.blocks = [Block("root")]
        self.last_block: Block | None = None  # The one that ended last.
        self.ranges: dict[int, Range] = {}  # By the id of a loop's variable.
        self.threads: dict[int, tuple[Var, str]] = {}  # Each `T.env_thread` and its tag, by id.
        self._in_place: list[AllocBuffer] = []  # The root's buffers, if no block turns up.

    @contextmanager
    def by_hand(self) -> Iterator[list[Stmt]]:
        """Have plain Python add to the draft. It gives the list of the outermost statements."""
        self.bodies.append([])
        tokens = _by_hand.set(self), reader.set(None)
        try:
            yield self.bodies[0]
        finally:
            _by_hand.reset(tokens[0])
            reader.reset(tokens[1])

    # Only a script has names, places and Python's order of reading, so its parser fills these in.

    def next_name(self) -> str:
        return ""

    def declared(self, var: Var) -> Var:
        return var

    def here(self) -> Span | None:
        return None

    def computes(self, *values: Any) -> None:
        """Told that some values are computed here."""

    def memory_changes(self) -> None:
        """Told that what was read so far may differ from now on."""

    def is_at_top_of_block(self) -> bool:
        return len(self.bodies) == self.block.depth

    # Statements

    def add(self, stmt: Stmt, *values: Any) -> None:
        """Add a statement that computes some values."""
        if (jump := jump_of(stmt)) and not self._can_jump():
            raise ScriptError(
                f"this `{jump}` is not directly in a loop that runs with the kernel",
                "loop over `range`, not over a Python list",
            )
        self.computes(*values)
        self.bodies[-1].append(stmt)

    def kept(self, value: Any, name: str) -> Any:
        """A variable with the value that an expression has here."""
        if not isinstance(value, PrimExpr) or isinstance(value, Var):
            return value
        self.add(Bind(var := Var(name, value.dtype), value, self.here()), value)
        return var

    def _can_jump(self) -> bool:
        return any(scope._takes_jumps for scope in self.scopes)

    # Declarations

    @property
    def block(self) -> Block:
        return self.blocks[-1]

    @property
    def arrays(self) -> Mapping[Var, Buffer]:
        """The buffer that each pointer is the `data` of."""
        return ChainMap({b.data: b for b in self.buffer_map.values()}, self._temporaries)

    def written_block(self, construct: str) -> Block:
        """The current block, which must not be the implied root."""
        if len(self.blocks) == 1:
            raise ScriptError(f"`T.{construct}` belongs inside `with T.sblock(...)`")
        return self.block

    def match_parameter(self, param: Var, buffer: Buffer) -> Buffer:
        if not any(param is known for known in self.params) or param in self.buffer_map:
            raise ScriptError(f"`{param.name}` is no handle parameter that still needs a buffer")
        self.buffer_map[param] = buffer
        return buffer

    def match_region(self, region: BufferRegion, buffer: Buffer) -> Buffer:
        self._temporaries[buffer.data] = buffer
        self.block.matches.append(MatchBufferRegion(buffer, region))
        return buffer

    def allocate(self, buffer: Buffer, for_block: bool = False, annotations: Any = None) -> Buffer:
        """A temporary. At the top of a block it is the block's own, unless it has annotations."""
        buffer = buffer._replace(span=self.here())
        self._temporaries.setdefault(buffer.data, buffer)
        bound = {stmt.var for stmt in self.bodies[-1] if isinstance(stmt, Bind)}
        if annotations or not (
            self.is_at_top_of_block() and bound.isdisjoint(variables_in(buffer))
        ):
            self.bodies[-1].append(AllocBuffer(buffer, annotations))
            return buffer
        self.block.buffers.append(buffer)
        if len(self.blocks) == 1 and not for_block:
            self._in_place.append(AllocBuffer(buffer))
            self.bodies[-1].append(self._in_place[-1])
        return buffer

    def range_of(self, loop_var: Var) -> Range:
        if id(loop_var) not in self.ranges:
            remedy = "use `T.axis.spatial(extent, value)` or `T.axis.reduce`"
            raise ScriptError(f"`{loop_var}` is not the variable of a loop", remedy)
        return self.ranges[id(loop_var)]

    def kernel(self, body: Stmt, span: Span | None = None) -> PrimFunc:
        """The finished kernel. It gets a root block if anything in it needs one."""
        root, last = self.block, self.last_block
        is_needed = root.matches or root.annotations or len(root.buffers) > len(self._in_place)
        if is_needed or last:
            body = stmt_seq(*(stmt for stmt in stmt_list(body) if stmt not in self._in_place))
            is_written = isinstance(body, SBlockRealize) and not body.iter_values
            if is_written and last and not (is_needed or root.buffers):
                root, body = last, body.block.body  # type: ignore[attr-defined]
            # Regions are not inferred for a root block, whether it is written out or implied.
            root.reads, root.writes = root.reads or [], root.writes or []
            body = root._realize(body, self.arrays)
        return PrimFunc(self.params, body, self.ret_type, self.buffer_map, self.attrs, span)


class Loop(NamedTuple):
    start: PrimExpr
    extent: PrimExpr
    step: PrimExpr | None
    kind: ForKind
    thread: str | None
    annotations: Mapping[str, Any] | None

    @staticmethod
    def between(
        start: Any,
        stop: Any = None,
        step: Any = None,
        kind: ForKind = ForKind.SERIAL,
        thread: str | None = None,
        annotations: Mapping[str, Any] | None = None,
    ) -> Loop:
        start, stop = unify(0, start) if stop is None else unify(start, stop)
        if not start.dtype.is_int:
            raise KindError(f"a loop's bounds must be integers, but `{stop}` is {stop.dtype}")
        is_stepped = step is not None and not (isinstance(step, int) and step == 1)
        is_offset = not isinstance(start, IntImm) or start.value != 0
        if is_stepped or (is_offset and not _distance_fits(start, stop)):
            wide = python_integer(start.dtype)  # In a narrower one, the extent would wrap around.
            start, stop = cast(wide, start), cast(wide, stop)
        extent = _distance(start, stop, is_stepped) if is_offset else stop
        if is_stepped:
            return Loop(start, steps_in(extent, step), convert(step), kind, thread, annotations)
        return Loop(start, extent, None, kind, thread, annotations)


def _distance(start: PrimExpr, stop: PrimExpr, is_stepped: bool) -> PrimExpr:
    """Kept as it is written if it may wrap around, which no normal form does."""
    dividends = (node.a for node in walk(stop, start) if isinstance(node, FloorMod))
    is_hash = any(isinstance(node, Mul) for node in walk(*dividends))
    distance = normal_form(stop - start)
    if isinstance(distance, int) or not (is_hash or start.dtype.is_unsigned):
        return to_expr(distance, start.dtype)
    if isinstance(stop, Add) and structural_equal(stop.a, start):  # As a loop prints.
        return stop.b
    return (maximum(stop, start) if start.dtype.is_unsigned and not is_stepped else stop) - start


def _distance_fits(start: PrimExpr, stop: PrimExpr) -> bool:
    distance = normal_form(stop) - normal_form(start)
    return isinstance(distance, int) and distance in start.dtype._integer_range


class Loops(Scope):
    """Directly nested loops."""

    _repeats = _takes_jumps = True

    def __init__(self, loops: list[Loop]) -> None:
        self.loops = loops

    def _indices(self, draft: Draft, names: Sequence[str] = ()) -> list[PrimExpr]:
        """Make the loops' variables. One with a step counts from 0, and its index follows it."""
        self._variables, indices = list[Var](), []
        for position, loop in enumerate(self.loops):
            is_named = len(names) == len(self.loops) and names[position] and loop.step is None
            var = Var(names[position] if is_named else f"i{position}", loop.extent.dtype)
            draft.ranges[id(var)] = Range.from_min_extent(loop.start, loop.extent)
            self._variables.append(var)
            indices.append(var if loop.step is None else loop.start + var * loop.step)
        return indices

    def _open(self, draft: Draft) -> Any:
        draft.memory_changes()
        draft.computes(*(bound for loop in self.loops for bound in loop[:3]))
        indices = self._indices(draft)
        return indices[0] if len(indices) == 1 else indices

    def _around(self, draft: Draft, body: list[Stmt], span: Span | None) -> list[Stmt]:
        nest = stmt_seq(*body)
        for var, loop in reversed(list(zip(self._variables, self.loops, strict=True))):
            start = loop.start if loop.step is None else 0
            nest = For(
                var, start, loop.extent, loop.kind, nest, loop.thread, loop.annotations, span=span
            )
        return [nest]


class Opening(Scope):
    """A scope that needs no `with` in a script. Its body is then the statements that follow."""


class Attribute(Opening):
    def __init__(self, node: Any, hints: dict[str, Any]) -> None:
        self._node, self._hints = node, hints
        self._repeats = getattr(node, "thread_tag", "") != ""

    def _around(self, draft: Draft, body: list[Stmt], span: Span | None) -> list[Stmt]:
        stmt = stmt_seq(*body)
        for key, value in reversed(self._hints.items()):
            stmt = AttrStmt(self._node, key, value, stmt, span)
        return [stmt]


class Launch(Opening):
    _repeats = True

    def __init__(self, var: Var, tag: str, extent: PrimExpr) -> None:
        self._var, self._tag, self._extent = var, tag, cast(var.dtype, extent)

    def _open(self, draft: Draft) -> Var:
        draft.computes(self._extent)
        return self._var

    def _around(self, draft: Draft, body: list[Stmt], span: Span | None) -> list[Stmt]:
        own = Var(self._var.name, self._var.dtype)  # One `T.env_thread` may be launched often.
        stmt = substitute(stmt_seq(*body), {self._var: own})
        return [launched(own, self._tag, self._extent, stmt, span)]


class Prefixed(Opening):
    """A statement that once had a body, and now just comes before it."""

    def __init__(self, stmt: Stmt, value: Any = None) -> None:
        self._stmt, self._value = stmt, value

    def _open(self, draft: Draft) -> Any:
        draft.computes(*children(self._stmt))
        return self._value

    def _around(self, draft: Draft, body: list[Stmt], span: Span | None) -> list[Stmt]:
        return [self._stmt, *body]


class Init(Scope):
    _may_be_skipped = True

    def _open(self, draft: Draft) -> None:
        self._owner = draft.written_block("init")

    def _around(self, draft: Draft, body: list[Stmt], span: Span | None) -> list[Stmt]:
        self._owner._declare("init", "init", stmt_seq(*body))
        return []


class Suffix(Scope):
    """An ending for the names of the blocks inside."""

    def __init__(self, text: str) -> None:
        self._text = text

    def _around(self, draft: Draft, body: list[Stmt], span: Span | None) -> list[Stmt]:
        return body


def let_variable(draft: Draft, value: Any, annotation: Any) -> Var:
    """A new variable for a value, of a type such as `T.int32` or `T.handle("int8")` if given."""
    model = convert(value) if annotation is None else annotation
    kind = model if isinstance(model, Type) else getattr(model, "type_annotation", model.dtype)
    return draft.declared(Var(draft.next_name(), kind))


class Alias:
    """A value that a name is to stand for as it is. It unpacks as the value does."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __iter__(self) -> Iterator[Alias]:
        return map(Alias, self.value)


class Let:
    """`T.let` or `T.let[dtype]`, the annotation of a name that keeps its value."""

    __iter__ = None  # Indexing never runs out, so Python must not iterate by it.

    def __init__(self, dtype: str | None = None) -> None:
        self.dtype = dtype

    def __getitem__(self, kind: Any) -> Any:
        return kind if isinstance(kind, Var) else Let(DataType(kind))

    def __call__(self, v: Var, value: Any, body: Any = None) -> Any:
        """The spelling of early 2023: a binding for use in `with`, or with a body an expression."""
        return Prefixed(Bind(v, value)) if body is None else nodes.Let(v, value, body)


class Unset(NamedTuple):
    """A scalar that has no value yet."""

    dtype: str
