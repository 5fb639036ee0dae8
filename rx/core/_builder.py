"""Building functions one binding at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import partialmethod
from typing import Any

from rx import ir
from rx._late import late
from rx.arith.nodes import Var as ScalarVar
from rx.core._convert import convert_to_expr
from rx.core._expr import (
    Binding,
    BindingBlock,
    Call,
    DataflowVar,
    Expr,
    Function,
    MatchCast,
    SeqExpr,
    Var,
)
from rx.core._normalizer import Normalizer
from rx.core._struct_info import ShapeStructInfo, StructInfo, as_struct_info
from rx.ir import (
    ArgumentError,
    Attrs,
    BaseFunc,
    Error,
    GlobalVar,
    IRModule,
    KindError,
    WellFormedError,
    fewer_rescans,
    rewrite,
    set_field,
    structural_equal,
)

__all__ = ["BlockBuilder"]

_current: ContextVar[BlockBuilder | None] = ContextVar("builder", default=None)


class _OpenFunction:
    def __init__(
        self, name: str, params: list[Var] | None, attrs: dict[str, Any], pure: bool
    ) -> None:
        self.name = name
        self.params = params
        self.attrs = attrs
        self.pure = pure
        self.blocks: list[BindingBlock] = []
        self.is_finished = False


class BlockBuilder(Normalizer):
    """Builds functions in A-normal form, and infers the StructInfo of every binding."""

    def __init__(self, mod: IRModule | None = None) -> None:
        if not isinstance(mod, (IRModule, type(None))):
            remedy = "wrap a function with `IRModule.from_expr`"
            raise KindError(f"expected an IRModule, got {type(mod).__name__}", remedy)
        super().__init__(IRModule() if mod is None else mod.clone())
        self._functions: list[_OpenFunction] = []
        self._names_by_hash: dict[int, list[str]] | None = None

    @staticmethod
    def current() -> BlockBuilder | None:
        """The builder whose `function` block is running, if there is one."""
        return _current.get()

    @contextmanager
    def activated(self) -> Iterator[None]:
        """Be the current builder, and leave nothing open if the body fails."""
        token = _current.set(self)
        blocks, depth = len(self._blocks), self.scope.depth
        try:
            yield
        finally:
            _current.reset(token)
            del self._blocks[blocks:]
            while self.scope.depth > depth:
                self.scope.leave()

    def function(
        self,
        name: str,
        params: Var | Sequence[Var] | None = None,
        attrs: Mapping[str, Any] | Attrs | None = None,
        pure: bool = True,
        private: bool = False,
    ) -> AbstractContextManager[None]:
        """A `with` block that builds a function, and must end with `emit_func_output`.

        The parameters may be left for `emit_func_output` to give. Unless it is private, the
        function carries its name as the attribute "global_symbol".
        """
        entries = {**(attrs or {}), **({} if private else {"global_symbol": name})}
        return self._building(_OpenFunction(name, _as_params(params), entries, pure))

    @contextmanager
    def _building(self, function: _OpenFunction) -> Iterator[None]:
        with self.activated(), fewer_rescans():
            self._functions.append(function)
            self.scope.enter(function.params or ())
            self.scope.enter()
            self.begin_block()
            try:
                yield
            finally:
                self._functions.pop()
        if not function.is_finished:
            raise Error(f"`{function.name}` has no result", "end it with `emit_func_output`")

    @contextmanager
    def testing_scope(self, def_vars: Iterable[ScalarVar]) -> Iterator[None]:
        """A `with` block in which to normalise expressions that use the given variables."""
        with self.activated():
            self.scope.enter([Var("sizes", ShapeStructInfo(list(def_vars)))])
            self.begin_block(dataflow=True)
            yield

    @contextmanager
    def dataflow(self) -> Iterator[None]:
        """A `with` block whose variables are local to it, except those from `emit_output`."""
        blocks = self._open_function().blocks
        if self.current_block_is_dataflow():
            raise WellFormedError("a dataflow block cannot be inside another")
        blocks.append(self.end_block())
        self.begin_block(dataflow=True)
        yield
        blocks.append(self.end_block())
        self.begin_block()

    def _open_function(self) -> _OpenFunction:
        if not self._functions:
            raise Error("no function is being built", "work inside `with bb.function(...)`")
        if self._functions[-1].is_finished:
            raise Error(f"`{self._functions[-1].name}` has its result already")
        return self._functions[-1]

    def normalize(self, expr: Any) -> Any:
        """Infer an expression's StructInfo, after binding its nested calls to variables."""
        return self._normalize(expr if type(expr) is Call else convert_to_expr(expr))

    def emit(self, expr: Any, name_hint: str = "") -> Var:
        """Bind a value to a new variable."""
        return self._bind(self.normalize(expr), name_hint)

    def emit_output(self, output: Any, name_hint: str = "") -> Var:
        """Bind a value to a variable that outlives the current dataflow block."""
        if not self.current_block_is_dataflow():
            raise Error("`emit_output` belongs inside `with bb.dataflow()`", "use `emit` here")
        return self._bind(self.normalize(output), name_hint, is_output=True)

    def match_cast(self, value: Any, struct_info: StructInfo, name_hint: str = "") -> Var:
        """Bind a value that is checked at run time, defining the new variables of `struct_info`."""
        value, struct_info = self.normalize(value), as_struct_info(struct_info)
        is_local = self._open_block().is_dataflow
        name = self.get_unique_name(name_hint or ("lv" if is_local else "gv"))
        var = (DataflowVar if is_local else Var)(name, struct_info)
        self.append(MatchCast(var, value, struct_info))
        return var

    def emit_normalized(self, binding: Binding) -> None:
        """Add a binding whose value is in normal form already."""
        if isinstance(binding.var, DataflowVar) and not self.current_block_is_dataflow():
            raise WellFormedError(
                f"the DataflowVar `{binding.var}` is bound outside a dataflow block"
            )
        self.append(binding)

    def emit_func_output(self, output: Any, params: Var | Sequence[Var] | None = None) -> GlobalVar:
        """Finish the current function with its result, and add it to the module."""
        function = self._open_function()
        if self.current_block_is_dataflow():
            raise Error("`emit_func_output` belongs after the dataflow block, not inside it")
        if (function.params is None) == (params is None):
            problem = "have not been given" if params is None else "are given twice"
            remedy = "give them either to `function` or to `emit_func_output`"
            raise Error(f"the parameters of `{function.name}` {problem}", remedy)
        result = self.normalize_operand(convert_to_expr(output))
        if isinstance(result, DataflowVar):  # TVM lets it stand for the output that is bound to it.
            bindings = (binding for block in function.blocks for binding in block.bindings)
            outputs = (b.var for b in bindings if b.value is result and type(b.var) is Var)
            result = next(outputs, result)
        body = self.end_sequence([*function.blocks, self.end_block()], result)
        params = _as_params(params) or function.params or []
        if function.params is None:  # Only now is it known which variables the body may keep.
            body = self._normalize(
                Function(params, SeqExpr(body.blocks, result), body.struct_info)
            ).body  # type: ignore[attr-defined]
        function.is_finished = True
        built = Function(params, body, None, function.pure, function.attrs)
        return self.add_func(built, function.name)

    def call_te(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Call:
        """Make a kernel from a tensor expression, and return the `call_tir` of it."""
        return late.call_te(self, func, *args, **kwargs)  # type: ignore[no-any-return]

    def call_te_with_grad(
        self,
        func: Callable[..., Any],
        *args: Any,
        te_grad_name: str,
        te_grad_kwargs: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> Call:
        """`call_te`, with the name of the gradient that `register_te_gradient` has for it."""
        call = self.call_te(func, *args, **kwargs)
        kernel, inputs, *sizes = call.args
        named = te_grad_name, te_grad_kwargs
        return late.op.call_tir_with_grad(kernel, inputs, call.sinfo_args[0], *named, *sizes)  # type: ignore[no-any-return]

    def emit_te(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Var:
        """`call_te`, then `emit`."""
        name_hint = kwargs.pop("name_hint", "")
        return self.emit(self.call_te(func, *args, **kwargs), name_hint)

    def lookup_binding(self, var: Expr) -> Expr | None:
        """The value that a variable is bound to, or None for a parameter or a `match_cast`."""
        return self.bound_values.get(var.vid) if isinstance(var, Var) else None

    def current_block_is_dataflow(self) -> bool:
        return bool(self._blocks) and self._blocks[-1].is_dataflow

    def begin_scope(self, params: Sequence[Var] | None = None) -> None:
        """Start a scope in which the symbolic variables of `params` are defined."""
        self.scope.enter(params or ())

    def end_scope(self) -> None:
        self.scope.leave()

    # TVM's names, which its users' mutators call.
    _begin_binding_block = Normalizer.begin_block
    _begin_dataflow_block = partialmethod(Normalizer.begin_block, dataflow=True)
    _end_block = Normalizer.end_block

    def add_func(self, func: BaseFunc, func_name: str) -> GlobalVar:
        """Add a function under a name like `func_name`, unless the module has an equal one."""
        module = self.module
        if self._names_by_hash is None:
            self._names_by_hash = {}
            for name, existing in module.by_name.items():
                self._names_by_hash.setdefault(_quick_hash(existing), []).append(name)
        candidates = self._names_by_hash.setdefault(_quick_hash(func), [])
        for name in candidates:
            if name in module and structural_equal(module[name], func):
                return module.get_global_var(name)
        name = self.get_unique_name(func_name)
        while name in module:
            name = self.get_unique_name(func_name)
        module[name] = func
        candidates.append(name)
        return module.get_global_var(name)

    def update_func(self, gv: GlobalVar, updated_func: BaseFunc) -> None:
        """Add or replace the function of a name."""
        self.module[gv] = updated_func
        if self._names_by_hash is not None:
            self._names_by_hash.setdefault(_quick_hash(updated_func), []).append(gv.name_hint)

    def get(self) -> IRModule:
        """The module so far. It goes on changing with the builder."""
        return self.module

    def finalize(self) -> IRModule:
        """The module, with each public function named after its "global_symbol"."""
        return with_public_names(self.module)


def _quick_hash(function: BaseFunc) -> int:
    symbol = function.attrs.get("global_symbol")
    return hash(symbol) if symbol else ir.structural_hash(function)


def _as_params(params: Var | Sequence[Var] | None) -> list[Var] | None:
    if params is None:
        return None
    listed = (
        [params] if isinstance(params, Var) or not isinstance(params, Iterable) else list(params)
    )
    for param in listed:
        if not isinstance(param, Var):
            raise KindError(f"a parameter must be a Var, not {type(param).__name__} `{param}`")
    return listed


def with_public_names(module: IRModule) -> IRModule:
    """Rename functions to their "global_symbol". Private ones make way."""
    symbols = {n: s for n, f in module.by_name.items() if (s := f.attrs.get("global_symbol"))}
    taken = set(symbols.values())
    if len(taken) < len(symbols):
        twice = next(s for s in taken if list(symbols.values()).count(s) > 1)
        raise ArgumentError(f"two functions have the global symbol {twice!r}", "make one private")
    renamed = {name: symbol for name, symbol in symbols.items() if name != symbol}
    for name in module.by_name:
        if name not in symbols and name in taken:
            free = (f"{name}{n}" for n in range(1, len(module.by_name) + 2))
            renamed[name] = next(n for n in free if n not in taken and n not in module)
            taken.add(renamed[name])
    if not renamed:
        return module

    def rename(old: Any, new: Any) -> Any:
        if isinstance(old, GlobalVar) and old.name_hint in renamed:
            return GlobalVar(renamed[old.name_hint], old.struct_info_)
        if new is not old and isinstance(old, Expr):
            set_field(new, "struct_info_", old.struct_info_)
        return new

    functions = {renamed.get(n, n): rewrite(f, rename) for n, f in module.by_name.items()}
    return IRModule(functions, module.attrs, module.global_infos)


def known_struct_info(expr: Expr) -> StructInfo | None:
    """An expression's StructInfo, inferred now if it is a nest of calls on annotated values."""
    return expr.struct_info_ or (_current.get() or BlockBuilder())._infer_in_place(expr)


def builder_over(mod: IRModule) -> BlockBuilder:
    """A builder on the module itself. A copy for each of its functions would be quadratic."""
    builder = BlockBuilder()
    builder.module = mod
    return builder
