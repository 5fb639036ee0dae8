"""The parts of `T` that describe a kernel's buffers, loops and blocks."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from rx import tir
from rx.arith.builders import cast as cast_to
from rx.arith.builders import condition, convert, unify
from rx.arith.nodes import IntImm, PrimExpr, Range, Var
from rx.core import LARGEST_RANK
from rx.ir import (
    ArgumentError,
    KindError,
    ScriptError,
    UnsupportedError,
    as_text,
    attr_value,
    count,
    structural_equal,
    suggest,
)
from rx.script._annotations import dimensions
from rx.script._entry import macro
from rx.script._kernel_draft import (
    Alias,
    Attribute,
    Block,
    Init,
    Launch,
    Let,
    Loop,
    Loops,
    Suffix,
    Unset,
    current_draft,
)
from rx.script._parser import current_parser
from rx.script._text import Namespace
from rx.tir import ITER_TYPES, ForKind, IterVar, as_region, as_tuple

__all__ = [
    "Buffer",
    "alloc_buffer",
    "alloc_local",
    "alloc_shared",
    "attr",
    "axis",
    "block",
    "block_attr",
    "buffer",
    "cast",
    "decl_buffer",
    "env_thread",
    "func_attr",
    "grid",
    "index_map",
    "init",
    "inline",
    "iter_var",
    "launch_thread",
    "let",
    "local_scalar",
    "match_buffer",
    "meta_var",
    "parallel",
    "reads",
    "sblock",
    "sblock_alloc_buffer",
    "sblock_attr",
    "serial",
    "thread_binding",
    "unroll",
    "vectorized",
    "where",
    "writes",
]


def _block(name: str) -> Block:
    return current_draft(name).written_block(name)


class _BufferType:
    """`T.Buffer(shape, dtype)`, or in early 2023 `T.Buffer[shape, dtype]`."""

    def __call__(
        self,
        shape: Any,
        dtype: str = "float32",
        data: Var | None = None,
        strides: Sequence[Any] | None = None,
        elem_offset: Any = None,
        scope: str = "global",
        *,
        align: int = 0,
        offset_factor: int = 0,
        axis_separators: Sequence[int] | None = None,
        annotations: Mapping[str, Any] | None = None,
        buffer_type: str = "default",
        layout: Any = "default",
        byte_offset: Any = None,
    ) -> tir.Buffer:
        """`annotations` advise a code generator, and change no element's value."""
        if byte_offset:
            raise UnsupportedError("a buffer cannot have a `byte_offset`", "give an `elem_offset`")
        shape = dimensions(as_tuple(shape))
        parser = current_parser()
        name = parser.next_name() if parser else ""
        return tir.Buffer(
            shape,
            dtype,
            name,
            data,
            dimensions(strides),
            elem_offset,
            scope,
            align,
            offset_factor,
            buffer_type,
            axis_separators,
            layout=layout,
        )

    def __getitem__(self, args: Any) -> tir.Buffer:
        has_dtype = isinstance(args, tuple) and len(args) == 2 and isinstance(args[1], str)
        return self(*args) if has_dtype else self(args)

    __iter__ = None  # Indexing never runs out, so Python must not iterate by it.


Buffer = buffer = _BufferType()


def match_buffer(
    param: Any, shape: Any = None, dtype: str | None = None, *layout: Any, **options: Any
) -> Any:
    """Give a handle parameter its buffer, or name a region of another buffer."""
    draft = current_draft("match_buffer")
    if isinstance(param, Var):
        if shape is None:
            raise ScriptError(f"the buffer of `{param.name}` needs a shape")
        return draft.match_parameter(param, Buffer(shape, dtype or "float32", *layout, **options))
    region = as_region(param)
    shape = [axis.extent for axis in region.region] if shape is None else shape
    view = Buffer(shape, dtype or region.buffer.dtype, *layout, **options)
    if view.dtype != region.buffer.dtype or len(view.shape) > len(region.region):
        raise ScriptError(f"`{region}` cannot be viewed as {view.dtype} of rank {len(view.shape)}")
    return draft.match_region(region, view)


def alloc_buffer(
    shape: Any, dtype: str = "float32", *layout: Any, annotations: Any = None, **options: Any
) -> Any:
    """A temporary buffer."""
    buffer = Buffer(shape, dtype, *layout, **options)
    return current_draft("alloc_buffer").allocate(buffer, annotations=annotations)


def decl_buffer(
    shape: Any, dtype: str = "float32", data: Any = None, *layout: Any, **options: Any
) -> Any:
    """A view of the memory at the pointer `data`, or without one a temporary buffer."""
    draft = current_draft("decl_buffer")
    if data is None:
        return alloc_buffer(shape, dtype, data, *layout, **options)
    view = Buffer(shape, dtype, draft.kept(data, "pointer"), *layout, **options)
    if view.elem_offset is not None and not tir.is_stable(view.elem_offset):
        view = view._replace(elem_offset=draft.kept(view.elem_offset, "offset"))
    draft.add(tir.DeclBuffer(view, options.get("annotations"), draft.here()))
    return view


def local_scalar(dtype: str = "float32") -> Unset:
    """A scalar that assignments change."""
    return Unset(dtype)


let = Let()
inline = macro
alloc_local = partial(alloc_buffer, scope="local")
alloc_shared = partial(alloc_buffer, scope="shared")


def sblock_alloc_buffer(shape: Any, dtype: str = "float32", *layout: Any, **options: Any) -> Any:
    """A temporary buffer of the block."""
    buffer = Buffer(shape, dtype, *layout, **options)
    return current_draft("sblock_alloc_buffer").allocate(buffer, for_block=True)


def func_attr(attrs: Mapping[str, Any], *, verbatim: bool = False) -> None:
    """Give the kernel attributes. Unless `verbatim`, "tir." in a key becomes TVM 0.25's "tirx."."""
    for key, value in attrs.items():
        is_old = key.startswith("tir.") and not verbatim
        _merge(current_draft("func_attr").attrs, {"tirx." + key[4:] if is_old else key: value})


def _loop(
    kind: ForKind,
    start: Any,
    stop: Any = None,
    thread: str | None = None,
    *,
    annotations: Mapping[str, Any] | None = None,
    step: Any = None,
    unroll: bool | None = None,
) -> Loops:
    if unroll is not None:
        annotations = {**(annotations or {}), "pragma_unroll" if unroll else "disable_unroll": True}
    if isinstance(stop, str):
        stop, thread = None, stop
    return Loops([Loop.between(start, stop, step, kind, thread, annotations)])


serial = partial(_loop, ForKind.SERIAL)
parallel = partial(_loop, ForKind.PARALLEL)
vectorized = partial(_loop, ForKind.VECTORIZED)
unroll = partial(_loop, ForKind.UNROLLED)
thread_binding = partial(_loop, ForKind.THREAD_BINDING)


def env_thread(thread_tag: str, dtype: str = "int32") -> Var:
    """The variable of a thread that `T.launch_thread` will start."""
    draft = current_draft("env_thread")
    var = draft.declared(Var(draft.next_name(), dtype))
    draft.threads[id(var)] = var, thread_tag
    return var


def launch_thread(thread: Var | str, extent: Any) -> Launch:
    """Run a `with` block, or else the statements that follow, once in each of some threads."""
    draft, extent = current_draft("launch_thread"), convert(extent)
    if isinstance(thread, str):
        return Launch(Var(draft.next_name() or "thread", extent.dtype), thread, extent)
    if id(thread) not in draft.threads:
        raise KindError(f"`{thread}` is no thread", "pass a tag, or what `T.env_thread` gives")
    return Launch(*draft.threads[id(thread)], extent)


def grid(*extents: Any) -> Loops:
    """Nested loops, each over an extent or a pair `(start, extent)`."""
    if len(extents) > LARGEST_RANK:
        raise ScriptError(f"a grid has at most {LARGEST_RANK} loops, not {len(extents)}")
    pairs = (extent if isinstance(extent, tuple) else (0, extent) for extent in extents)
    return Loops([Loop.between(start, start + extent) for start, extent in pairs])


def sblock(name: str = "", no_realize: bool = False) -> Block:
    """A block, for use in `with`. It computes the same whatever `no_realize` says."""
    scopes = current_draft("sblock").scopes
    suffixes = (scope._text for scope in scopes if isinstance(scope, Suffix))
    return Block(as_text(name, "a block's name") + "".join(suffixes))


def init() -> Init:
    """What runs before the first step of the block's reduction, for use in `with`."""
    return Init()


def where(predicate: Any) -> None:
    """Run the block only where a condition holds."""
    _block("where")._declare("where", "predicate", condition(predicate))


def _regions(accesses: Sequence[Any]) -> list[tir.BufferRegion]:
    is_listed = len(accesses) == 1 and isinstance(accesses[0], (list, tuple))
    return list(map(as_region, accesses[0] if is_listed else accesses))


def reads(*buffer_slices: Any) -> None:
    """Declare what the block reads. It is inferred if left out."""
    _block("reads")._declare("reads", "reads", _regions(buffer_slices))


def writes(*buffer_slices: Any) -> None:
    """Declare what the block writes. It is inferred if left out."""
    _block("writes")._declare("writes", "writes", _regions(buffer_slices))


def sblock_attr(attrs: Mapping[str, Any]) -> None:
    """Give the block annotations."""
    _merge(current_draft("sblock_attr").block.annotations, attrs)


def _merge(known: dict[str, Any], more: Mapping[str, Any]) -> None:
    for key, value in more.items():
        if isinstance(known.get(key), dict) and isinstance(value, Mapping):
            known[key] = dict(known[key])
            _merge(known[key], value)
        elif not structural_equal(*map(attr_value, (known.setdefault(key, value), value))):
            raise ScriptError(f"the attribute {key!r} is `{known[key]}` already, not `{value}`")


block, block_attr = sblock, sblock_attr  # The names before TVM 0.25.


def _axis(iter_type: int, dom: Any, binding: Any, dtype: str | None = None) -> Var:
    if not isinstance(dom, Range):
        dom = Range.from_min_extent(*Loop.between(*as_tuple(dom))[:2])
    if dtype is not None:  # The least dtype: it widens the axis, and never narrows it.
        binding, _ = unify(binding, IntImm(dtype, 0))
    value, extent = unify(binding, dom.extent)
    if not value.dtype.is_int:
        raise KindError(f"a block's axis must be an integer, but `{value}` is {value.dtype}")
    domain = Range.from_min_extent(cast_to(value.dtype, dom.min), extent)
    draft = current_draft("axis")
    name = draft.next_name()
    if name.strip("_") and any(axis.var.name == name for axis, _ in _block("axis").axes):
        raise ScriptError(f"the block has an axis `{name}` already", "give this one another name")
    iter_var = IterVar(domain, draft.declared(Var(name, value.dtype)), iter_type)
    _block("axis").axes.append((iter_var, value))
    return iter_var.var


def _remap(kinds: str, bindings: Sequence[Var], dtype: str | None = None) -> Any:
    """An axis for each loop variable: "S" for a spatial one, "R" for a reduction."""
    if len(kinds) != len(bindings) or set(kinds) - set("SR"):
        raise ScriptError(f"{kinds!r} needs an S or R for each of {count(len(bindings), 'loop')}")
    types, draft = {"S": IterVar.DataPar, "R": IterVar.CommReduce}, current_draft("axis.remap")
    pairs = zip(kinds, bindings, strict=True)
    axes = [_axis(types[kind], draft.range_of(var), var, dtype) for kind, var in pairs]
    return axes[0] if len(axes) == 1 else axes


_AXES: dict[str, Callable[..., Var]] = {
    "spatial": partial(_axis, IterVar.DataPar),
    "reduce": partial(_axis, IterVar.CommReduce),
    "scan": partial(_axis, IterVar.Ordered),
    "opaque": partial(_axis, IterVar.Opaque),
}
axis = Namespace(**_AXES, S=_AXES["spatial"], R=_AXES["reduce"], remap=_remap)


def attr(node: Any, attr_key: str | None = None, value: Any = None) -> Attribute:
    """A hint, or a dict of them, about a `with` block or else the statements that follow."""
    if attr_key is None and isinstance(node, Mapping):
        return Attribute(0, dict(node))
    if attr_key is None or value is None:
        raise ScriptError("`T.attr` takes a node, a key and a value, or else a dict")
    return Attribute(node, {attr_key: value})


def iter_var(v: Var | str, dom: Range | None, iter_type: str, thread_tag: str) -> IterVar:
    """An axis, such as the node of an attribute. `iter_type` is a name such as "ThreadIndex"."""
    if iter_type not in ITER_TYPES:
        raise ArgumentError(f"{iter_type!r} is no kind of axis", suggest(iter_type, ITER_TYPES))
    return IterVar(dom, v, ITER_TYPES.index(iter_type), thread_tag)


def cast(value: Any, dtype: str) -> PrimExpr:
    return cast_to(dtype, value)


def index_map(
    mapping: Callable[..., Any],
    *,
    inverse_index_map: Callable[..., Any] | None = None,
    index_dtype: str = "int64",
) -> Any:
    """The map between layouts that a function such as `lambda i, j: (j, i)` computes."""
    return tir.IndexMap.from_func(mapping, None, inverse_index_map, index_dtype=index_dtype)


def meta_var(value: Any) -> Any:
    """A value for a name to stand for, without a variable in the kernel."""
    return Alias(value)
