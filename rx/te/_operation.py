"""Tensors, which are buffers that know how they are computed, and the operations that do so."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ClassVar

from rx._late import late
from rx.arith import normal_form, substitute, to_expr
from rx.arith.builders import convert
from rx.arith.nodes import ExprOp, PrimExpr, Range, ScalarLike, SizeVar, Var
from rx.ir import ArgumentError, KindError, Node, ShapeError, Span, count, post_order, set_field
from rx.tir import (
    Buffer,
    BufferLoad,
    Evaluate,
    IterVar,
    PrimFunc,
    Reduce,
    Stmt,
    analysis,
    as_tuple,
    walk,
)

__all__ = [
    "ComputeOp",
    "ExternOp",
    "Operation",
    "PlaceholderOp",
    "Tensor",
    "TensorSlice",
    "compute",
    "extern",
    "extern_primfunc",
    "placeholder",
    "reduce_axis",
    "size_var",
    "tag_scope",
    "thread_axis",
    "var",
]


def _broadcasting(name: str, reflected: bool = False) -> Callable[[Tensor, Any], Any]:
    def method(self: Tensor, other: Any) -> Any:
        function = getattr(late.topi, name)
        return function(other, self) if reflected else function(self, other)

    return method


class Tensor(ExprOp, Buffer, same_kind=True):
    """An output of an operation. Index it for an element; one of rank 0 is a scalar as it is."""

    __slots__ = ("op", "value_index")
    _labels: ClassVar[Any] = ("span", "name", "op", "value_index")
    op: Operation
    value_index: int

    def __init__(self, shape: Any, dtype: str | None, name: str, op: Operation, index: int) -> None:
        super().__init__(shape, dtype, name)
        set_field(self, "op", op)
        set_field(self, "value_index", index)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __call__(self, *indices: ScalarLike) -> PrimExpr:
        return BufferLoad(self, indices)

    def __getitem__(self, indices: Any) -> Any:
        indices = as_tuple(indices)
        return TensorSlice(self, indices) if len(indices) < self.ndim else self(*indices)

    def asobject(self) -> PrimExpr:
        if self.shape:
            raise ShapeError(f"`{self.name}` has rank {self.ndim}, so it is no scalar", "index it")
        return self()

    __add__, __radd__ = _broadcasting("add"), _broadcasting("add", reflected=True)
    __sub__, __rsub__ = _broadcasting("subtract"), _broadcasting("subtract", reflected=True)
    __mul__, __rmul__ = _broadcasting("multiply"), _broadcasting("multiply", reflected=True)
    __truediv__, __rtruediv__ = _broadcasting("divide"), _broadcasting("divide", reflected=True)
    __eq__, __ne__, __hash__ = object.__eq__, object.__ne__, object.__hash__  # type: ignore[assignment]

    def __neg__(self) -> Any:
        return self * -1

    def __bool__(self) -> bool:
        return True

    def astype(self, dtype: str, span: object = None) -> Any:
        """The tensor in another dtype. A tensor has no place in a source, so `span` is not kept."""
        return late.topi.cast(self, dtype)

    def __repr__(self) -> str:
        shape = ", ".join(dim.script(int_dtype=dim.dtype) for dim in self.shape)
        return f"Tensor(shape=[{shape}], op.name={self.op.name})"


class TensorSlice(ExprOp):
    """A tensor with its first indices given, so that `a[i][j]` is `a[i, j]`."""

    __slots__ = ("tensor", "indices")

    def __init__(self, tensor: Tensor, indices: tuple[ScalarLike, ...]) -> None:
        self.tensor = tensor
        self.indices = indices

    @property
    def dtype(self) -> str:
        return self.tensor.dtype

    def __getitem__(self, indices: Any) -> Any:
        return self.tensor[self.indices + as_tuple(indices)]

    def asobject(self) -> PrimExpr:
        return self.tensor(*self.indices)


_tag = ContextVar("tag", default="")


class Operation:
    """What defines one or more tensors."""

    def __init__(self, name: str, tag: str = "", attrs: Mapping[str, Any] | None = None) -> None:
        self.name = name
        self.tag = tag or _tag.get()
        self.attrs = dict(attrs or {})
        self.input_tensors: list[Tensor] = []
        self.outputs: list[Tensor] = []

    def _define_outputs(self, shapes: Sequence[Any], dtypes: Sequence[str | None]) -> None:
        for index, (shape, dtype) in enumerate(zip(shapes, dtypes, strict=True)):
            name = self.name if len(dtypes) == 1 else f"{self.name}_v{index}"
            self.outputs.append(Tensor(shape, dtype, name, self, index))

    @property
    def num_outputs(self) -> int:
        return len(self.outputs)

    def same_as(self, other: object) -> bool:
        return self is other

    def output(self, index: int) -> Tensor:
        return self.outputs[index]


class PlaceholderOp(Operation):
    """An input. `value` is the graph-level value that it stands for, if there is one."""

    def __init__(self, name: str, shape: Any, dtype: str | None, value: Any = None) -> None:
        super().__init__(name)
        self.value = value
        self._define_outputs([shape], [dtype])
        self.shape, self.dtype = self.outputs[0].shape, self.outputs[0].dtype


class ComputeOp(Operation):
    """A formula over `axis` for each output."""

    def __init__(
        self,
        name: str,
        tag: str,
        attrs: Mapping[str, Any] | None,
        axis: Sequence[IterVar],
        body: Sequence[ScalarLike],
    ) -> None:
        super().__init__(name, tag, attrs)
        self.axis = tuple(axis)
        self.body = tuple(map(convert, body))
        first = self.body[0]
        self.reduce_axis = first.axis if isinstance(first, Reduce) else ()
        parts = _parts_of(self.body)
        self.input_tensors = [part for part in parts if isinstance(part, Tensor)]
        reductions = [part for part in parts if isinstance(part, Reduce)]
        if reductions and not (
            set(reductions) == set(self.body) and len({id(r.combiner) for r in reductions}) == 1
        ):
            raise ArgumentError(
                f"a reduction must be the whole formula of `{name}`",
                "give the reduction a `te.compute` of its own",
            )
        shape = [axis.dom.extent for axis in self.axis]
        self._define_outputs([shape] * len(self.body), [value.dtype for value in self.body])


class ExternOp(Operation):
    """A statement that writes its outputs."""

    body: Stmt


def operations_behind(tensors: Iterable[Tensor]) -> list[Operation]:
    """The operations that the tensors depend on, each after those that it reads."""
    root: Any = Operation("root")
    root.input_tensors = list(tensors)
    return list(post_order(root, lambda op: [tensor.op for tensor in op.input_tensors]))[:-1]


def _parts_of(roots: Iterable[Node]) -> list[Node]:
    return list({id(part): part for part in walk(*roots)}.values())


def var(name: str = "tindex", dtype: str = "int32", span: Span | None = None) -> Var:
    """A scalar variable, such as a symbolic size."""
    return Var(name, dtype, span)


def size_var(name: str = "size", dtype: str = "int32", span: Span | None = None) -> SizeVar:
    """A scalar variable that is never negative."""
    return SizeVar(name, dtype, span)


def placeholder(shape: Any, dtype: str | None = None, name: str = "placeholder") -> Tensor:
    """An input tensor, of float32 by default."""
    return PlaceholderOp(name, shape, dtype).output(0)


def _shortened(extent: ScalarLike) -> PrimExpr:
    expr = convert(extent)
    if not expr.dtype.is_int:
        raise KindError(f"an extent must be an integer, but `{expr}` is {expr.dtype}")
    return to_expr(normal_form(expr), expr.dtype)


def reduce_axis(
    dom: Range | Sequence[ScalarLike],
    name: str = "rv",
    thread_tag: str = "",
    span: Span | None = None,
) -> IterVar:
    """An axis to reduce over, from `dom[0]` up to, but without, `dom[1]`."""
    dom = dom if isinstance(dom, Range) else Range(*as_tuple(dom))
    dom = Range.from_min_extent(dom.min, _shortened(dom.extent))
    return IterVar(dom, name, IterVar.CommReduce, thread_tag, span)


def thread_axis(dom: Any = None, tag: str = "", name: str = "") -> IterVar:
    """The axis of a thread, for the attribute "thread_extent". `dom` may be left out."""
    dom, tag = (None, dom) if isinstance(dom, str) else (dom, tag)
    if not tag:
        raise ArgumentError('a thread needs a tag, such as "threadIdx.x"')
    return IterVar(dom, name or tag, IterVar.ThreadIndex, tag)


@contextmanager
def tag_scope(tag: str) -> Iterator[None]:
    """In a `with` block or a decorated function, the `tag` of operations that are given none."""
    token = _tag.set(tag)
    try:
        yield
    finally:
        _tag.reset(token)


def compute(
    shape: Any,
    fcompute: Callable[..., Any],
    name: str = "compute",
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
    varargs_names: Sequence[str] | None = None,
) -> Any:
    """The tensor whose element at `indices` is `fcompute(*indices)`.

    If that is a tuple, so is the result. `attrs` become the annotations of the kernel's block.
    """
    extents = list(map(_shortened, as_tuple(shape)))
    names = _index_names(fcompute, len(extents), varargs_names)
    axes = [IterVar(Range(e), n, IterVar.DataPar) for e, n in zip(extents, names, strict=True)]
    body = as_tuple(fcompute(*(axis.var for axis in axes)))
    outputs = ComputeOp(name, tag, attrs, axes, body).outputs
    return tuple(outputs) if len(outputs) > 1 else outputs[0]


def _index_names(
    fcompute: Callable[..., Any], ndim: int, varargs_names: Sequence[str] | None
) -> list[str]:
    parameters = inspect.signature(fcompute).parameters.values()
    named = [p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    names = [p.name for p in named[:ndim]]
    if any(p.kind == p.VAR_POSITIONAL for p in parameters):
        names += varargs_names or (f"i{n}" for n in range(ndim - len(names)))
    if len(names) != ndim or any(p.default is p.empty for p in named[ndim:]):
        given = max(len(names), len(named))
        raise ArgumentError(
            f"the shape has {count(ndim, 'dimension')}, but the formula takes {given}"
        )
    return names


def extern(
    shape: Any,
    inputs: Sequence[Tensor],
    fcompute: Callable[[list[Any], list[Any]], Any],
    name: str = "extern",
    dtype: str | Sequence[str] | None = None,
    in_buffers: Buffer | Sequence[Buffer] | None = None,
    out_buffers: Buffer | Sequence[Buffer] | None = None,
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    """The tensors written by the statement or call `fcompute(input_buffers, output_buffers)`.

    `shape` is one shape or a list of them. The outputs have the inputs' dtype by default.
    """
    dims = as_tuple(shape)
    shapes = dims if dims and isinstance(dims[0], (tuple, list)) else (dims,)
    if dtype is None:
        dtype = [buffer.dtype for buffer in as_tuple(out_buffers or ())]
        dtype = dtype or list({tensor.dtype for tensor in inputs})
        if len(dtype) != 1 and not out_buffers:
            raise ArgumentError(f"the dtype of `{name}` does not follow from its inputs", "give it")
    dtypes = as_tuple(dtype)
    if len(dtypes) not in (1, len(shapes)):
        raise ArgumentError(
            f"`{name}` has {count(len(shapes), 'output')}, but {len(dtypes)} dtypes"
        )
    op = ExternOp(name, tag, attrs)
    op.input_tensors = list(inputs)
    op._define_outputs(shapes, dtypes * len(shapes) if len(dtypes) == 1 else dtypes)
    ins, outs = list(as_tuple(in_buffers or inputs)), list(as_tuple(out_buffers or op.outputs))
    for buffers, tensors in ((ins, inputs), (outs, op.outputs)):
        given, wanted = ([(x.dtype, len(x.shape)) for x in side] for side in (buffers, tensors))
        if given != wanted:
            raise ShapeError(
                f"the buffers of `{name}` need the dtypes and ranks {wanted}, not {given}"
            )
    body = fcompute(ins, outs)
    actual: dict[Any, Any] = {}
    for buffer, tensor in zip((*ins, *outs), (*inputs, *op.outputs), strict=True):
        actual |= {buffer: tensor, buffer.data: tensor.data}
    op.body = substitute(body if isinstance(body, Stmt) else Evaluate(body), actual)
    return op.outputs if len(shapes) > 1 else op.output(0)


def extern_primfunc(input_tensors: Sequence[Tensor], primfunc: PrimFunc, **options: Any) -> Any:
    """The tensors that a kernel writes, from those that it only reads. See `extern`."""
    accesses, buffers = analysis.Kernel(primfunc), primfunc.buffer_map
    inputs = [var for var, buffer in buffers.items() if not accesses.writes(buffer)]
    if len(inputs) != len(input_tensors):
        raise ArgumentError(
            f"the kernel has {count(len(inputs), 'input')}, not {len(input_tensors)}"
        )
    kernel = primfunc.specialize(dict(zip(inputs, input_tensors, strict=True)))
    if len(kernel.params) != len(buffers):
        raise ArgumentError("the kernel has scalar parameters", "`specialize` it first")
    ins = [kernel.buffer_map[var] for var in inputs]
    outs = [buffer for buffer in kernel.buffer_map.values() if buffer not in ins]
    shapes = [buffer.shape for buffer in outs]
    return extern(
        shapes, input_tensors, lambda *_: kernel.body, in_buffers=ins, out_buffers=outs, **options
    )
