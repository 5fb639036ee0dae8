"""`tvm.script.ir_builder`: building modules and graph-level functions in `with` blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from rx import core as nodes
from rx.core import (
    BindingBlock,
    BlockBuilder,
    Expr,
    Function,
    StructInfo,
    Var,
    VarBinding,
    as_struct_info,
    convert_to_expr,
)
from rx.ir import (
    ArgumentError,
    BaseFunc,
    Error,
    GlobalInfo,
    GlobalVar,
    IRModule,
    rewrite,
    set_field,
)
from rx.script.tir import Draft
from rx.tir import Buffer, Stmt, stmt_seq

__all__ = [
    "Else",
    "IRBuilder",
    "If",
    "Then",
    "arg",
    "dataflow",
    "decl_function",
    "def_function",
    "emit",
    "emit_match_cast",
    "emit_te",
    "emit_var_binding",
    "func_attr",
    "func_name",
    "func_ret_struct_info",
    "func_ret_value",
    "function",
    "ir_module",
    "module_attrs",
    "module_global_infos",
    "output",
]

F = TypeVar("F")

_current: ContextVar[IRBuilder | None] = ContextVar("ir_builder", default=None)


@dataclass
class _ModuleFrame:
    attrs: dict[str, Any] = field(default_factory=dict)


@dataclass
class _SequenceFrame:
    blocks: list[BindingBlock] = field(default_factory=list)


@dataclass
class _FunctionFrame:
    name: str | None = None
    params: list[Var] = field(default_factory=list)
    attrs: dict[str, Any] = field(default_factory=dict)
    ret_struct_info: StructInfo | None = None
    result: Expr | None = None


@dataclass
class _DataflowFrame:
    output_vars: list[Var] = field(default_factory=list)


@dataclass
class _IfFrame:
    arms: list[nodes.SeqExpr] = field(default_factory=list)
    var: Var | None = None


class IRBuilder:
    """A `with` block in which the functions of this module build something. `get` returns it."""

    def __init__(self) -> None:
        self.frames: list[object] = []
        self.result: Any = None
        self._builder = BlockBuilder()
        self._statements: list[Stmt] = []

    def __enter__(self) -> IRBuilder:
        self._token = _current.set(self)
        self._loose = Draft().by_hand()  # For statements outside of any kernel.
        self._statements = self._loose.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._loose.__exit__(None, None, None)
        _current.reset(self._token)

    @staticmethod
    def current() -> IRBuilder:
        builder = _current.get()
        if builder is None:
            raise ArgumentError("nothing is being built", "work inside `with IRBuilder()`")
        return builder

    @staticmethod
    def is_in_scope() -> bool:
        return _current.get() is not None

    def get(self) -> Any:
        if self.result is None and self._statements:
            return stmt_seq(*self._statements)
        if self.result is None:
            raise Error("nothing has been built", "finish a `with R.function()` block first")
        return self.result

    @staticmethod
    def name(s: str, v: Any) -> Any:
        """Give a variable a name."""
        if isinstance(v, Var):
            v.vid.name_hint = s
        else:
            for part in (v, v.data) if isinstance(v, Buffer) else (v,):
                set_field(part, "name", s)
        return v

    @staticmethod
    def name_many(s: Sequence[str], vs: Sequence[Any]) -> list[Any]:
        return [IRBuilder.name(name, var) for name, var in zip(s, vs, strict=True)]


def _builder() -> BlockBuilder:
    return IRBuilder.current()._builder


def is_building() -> bool:
    """Whether an `IRBuilder` has a function open, and no script is being read inside it."""
    return IRBuilder.is_in_scope() and BlockBuilder.current() is _builder()


def innermost(kind: type[F], opener: str) -> F:
    for frame in reversed(IRBuilder.current().frames):
        if isinstance(frame, kind):
            return frame
    raise Error(f"this belongs inside `with {opener}`")


def _function() -> _FunctionFrame:
    return innermost(_FunctionFrame, "R.function()")


@contextmanager
def opened(frame: F) -> Iterator[F]:
    frames = IRBuilder.current().frames
    frames.append(frame)
    try:
        yield frame
    finally:
        frames.pop()


@contextmanager
def _sequence() -> Iterator[list[BindingBlock]]:
    builder = _builder()
    with opened(_SequenceFrame()) as frame, builder.activated():
        builder.begin_scope()
        builder.begin_block()
        yield frame.blocks
        frame.blocks.append(builder.end_block())


@contextmanager
def ir_module() -> Iterator[_ModuleFrame]:
    with opened(_ModuleFrame()) as frame:
        yield frame
    IRBuilder.current().result = _builder().get().with_attrs(frame.attrs)


def module_attrs(attrs: Mapping[str, Any], allow_overwrite: bool = False) -> None:
    frame = innermost(_ModuleFrame, "I.ir_module()")
    if frame.attrs and not allow_overwrite:
        raise Error("the module has attributes already", "pass `allow_overwrite=True`")
    frame.attrs = dict(attrs)


def module_global_infos(global_infos: Mapping[str, Sequence[GlobalInfo]]) -> None:
    for name, infos in global_infos.items():
        _builder().get().update_global_info(name, infos)


def decl_function(func_name: str, func_signature: BaseFunc) -> GlobalVar:
    """The variable through which to call a function that `def_function` gives later."""
    return GlobalVar(func_name, func_signature.struct_info)


def def_function(func_name: str, func: BaseFunc) -> None:
    module: IRModule = _builder().get()
    module[func_name] = func


@contextmanager
def function(is_pure: bool = True, is_private: bool = False) -> Iterator[_FunctionFrame]:
    with opened(_FunctionFrame()) as frame, _sequence() as blocks:
        yield frame
    if frame.result is None:
        raise Error("the function has no result", "end it with `R.func_ret_value`")
    if frame.name is not None and not is_private:
        frame.attrs.setdefault("global_symbol", frame.name)
    builder = _builder()
    builder.begin_scope(frame.params)
    body = builder.normalize(nodes.SeqExpr(blocks, frame.result))
    builder.end_scope()
    finish(frame.name, Function(frame.params, body, frame.ret_struct_info, is_pure, frame.attrs))


def finish(name: str | None, func: BaseFunc) -> None:
    """Make a function the result, and put it in the module that is open."""
    owner = IRBuilder.current()
    owner.result = func
    if owner.frames and isinstance(owner.frames[-1], _ModuleFrame):
        def_function(name or "main", func)


def arg(name: str, struct_info: StructInfo) -> Var:
    param = Var(name, struct_info)
    _function().params.append(param)
    _builder().begin_scope([param])
    return param


def func_name(name: str) -> None:
    _function().name = name


def func_attr(attrs: Mapping[str, Any]) -> None:
    _function().attrs.update(attrs)


def func_ret_struct_info(ret_sinfo: StructInfo) -> None:
    _function().ret_struct_info = as_struct_info(ret_sinfo)


def func_ret_value(value: Any) -> None:
    _function().result = convert_to_expr(value)


@contextmanager
def dataflow() -> Iterator[_DataflowFrame]:
    """A dataflow block. Afterwards `output_vars` holds the variables that outlive it."""
    builder, blocks = _builder(), innermost(_SequenceFrame, "R.function()").blocks
    blocks.append(builder.end_block())
    builder.begin_block(dataflow=True)
    with opened(_DataflowFrame()) as frame:
        yield frame
    outputs = {var.vid: Var(var.vid, var.struct_info, var.span) for var in frame.output_vars}

    def promote(old: Any, new: Any) -> Any:
        return outputs.get(old.vid, new) if isinstance(old, Var) else new

    frame.output_vars = list(outputs.values())
    blocks.append(rewrite(builder.end_block(), promote))
    builder.begin_block()


def output(*vars: Var) -> None:
    innermost(_DataflowFrame, "R.dataflow()").output_vars += vars


def emit(value: Any, annotate_struct_info: StructInfo | None = None) -> Var:
    builder = _builder()
    if annotate_struct_info is None:
        return builder.emit(value)
    kind = nodes.DataflowVar if builder.current_block_is_dataflow() else Var
    var = kind(builder.get_unique_name("gv"), annotate_struct_info)
    return emit_var_binding(VarBinding(var, builder.normalize(value)))


def emit_var_binding(value: VarBinding) -> Var:
    _builder().emit_normalized(value)
    return value.var


def emit_match_cast(value: Any, struct_info: StructInfo) -> Var:
    return _builder().match_cast(value, struct_info)


def emit_te(func: Callable[..., Any], *args: Any, **kwargs: Any) -> nodes.Call:
    return _builder().call_te(func, *args, **kwargs)


@contextmanager
def If(condition: Any) -> Iterator[_IfFrame]:
    """A `Then` and an `Else`. Afterwards `var` holds the last value emitted in the one taken."""
    with opened(_IfFrame()) as frame:
        yield frame
    if len(frame.arms) != 2:
        raise Error("`R.If` needs one `R.Then` and one `R.Else`")
    frame.var = emit(nodes.If(convert_to_expr(condition), frame.arms[0], frame.arms[1]))


@contextmanager
def Then() -> Iterator[None]:
    arms = innermost(_IfFrame, "R.If(...)").arms
    with _sequence() as blocks:
        yield
    if not blocks[-1].bindings:
        raise Error("a branch has no result", "end it with `R.emit`")
    arms.append(nodes.SeqExpr(blocks, blocks[-1].bindings[-1].var))


Else = Then  # The order of the two tells them apart.
