"""Random well-formed programs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from random import Random
from typing import Any

from rx import op
from rx.analysis import reachable, uses
from rx.arith import substitute, variables_in
from rx.arith.nodes import IntImm, PrimExpr, int64
from rx.arith.nodes import Var as ScalarVar
from rx.core import (
    BindingBlock,
    BlockBuilder,
    Call,
    Constant,
    DataflowVar,
    Expr,
    Function,
    Id,
    If,
    MatchCast,
    SeqExpr,
    ShapeStructInfo,
    TensorStructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
    copy_with_new_vars,
    definable_variables,
    is_impure_call,
    is_void,
    map_struct_info,
    operator_name,
)
from rx.ir import DataType, Error, GlobalVar, IRModule
from rx.testing._draw import Draw, dims, dtype, is_tensor, kind_of
from rx.testing._edit import remade
from rx.testing._interests import Fragment, Interests
from rx.testing._recipes import FLOAT, Recipe

__all__ = ["random_module"]

_ANY_TENSOR = Recipe(lambda d, x: x)
_FLOAT_TENSOR = _ANY_TENSOR._replace(kinds=FLOAT)
_RANKS = (0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 5)
_LARGEST_KEPT = 8  # A real model's larger extents are made small.


def random_module(seed: int = 0) -> IRModule:
    """A well-formed module with a function `main`. One seed always gives the same, in a release."""
    return generate(Random(seed), Interests())


def generate(random: Random, interests: Interests) -> IRModule:
    builder = BlockBuilder()
    with builder.activated():
        main = _Generator(random, builder, interests, depth=0).main()
    builder.module["main"] = main
    used = reachable(builder.module, ["main"])  # A step that failed may have left a function.
    return IRModule({name: f for name, f in builder.module.by_name.items() if name in used})


class _Generator(Draw):
    """Builds one function of a module, by steps that each add a few bindings."""

    def __init__(
        self, random: Random, builder: BlockBuilder, interests: Interests, depth: int
    ) -> None:
        super().__init__(random, builder, interests.numbers)
        self._interests, self._depth = interests, depth
        # With few operators to a program, each meets itself and the others often.
        self._palette = [interests.operator(random) for _ in range(self.pick(1, 2, 2, 3, 4, 6))]
        self._structure = interests.structure(random)
        self._is_plain = not self._structure and self.chance(0.5)  # Operators, as in most models.
        self._use = self.pick(0.95, 0.9, 0.5)  # How many of the unread values become results.
        self._may_have_effects = depth == 0 and not self._is_plain and self.chance(0.5)
        self._is_pure = True
        self._read: set[Id] = set()

    def main(self) -> Function:
        self.builder.scope.enter([Var("sizes", ShapeStructInfo(self.symbols))])
        body = self._sequence(self.pick(2, 3, 4, 6, 9), self._loose_ends)
        defined = definable_variables(param.struct_info for param in self.params)
        used = variables_in(Tuple([body, *self.params]))
        for symbol in self.symbols:
            if symbol in set(used) - set(defined):
                self.param(TensorStructInfo([symbol], self.main_dtype))
        attrs: dict[str, Any] = {"global_symbol": "main"}
        if self.params and self.chance(0.15):
            attrs["num_input"] = self.between(1, len(self.params))
        return Function(self.params, body, None, self._is_pure, attrs)

    # Scopes

    def _sequence(self, steps: int, result: Callable[[list[Var]], Expr]) -> SeqExpr:
        """`result` gets the values that the steps have left in scope."""
        builder, outer = self.builder, set(self.values)
        builder.scope.enter()
        blocks = []
        while steps:
            length = steps if self._is_plain else self.between(1, steps)
            blocks.append(
                self._block(length, is_dataflow=self.chance(0.85 if self._is_plain else 0.5))
            )
            steps -= length
        builder.begin_block()
        inner = [v for v in self.values if v not in outer and v not in set(self.params)]
        body = builder.normalize_operand(result(inner))
        self._read.update(var.vid for var in uses(body))
        self.values = [v for v in self.values if v in outer or v in set(self.params)]
        return builder.end_sequence([*blocks, builder.end_block()], body)

    def _block(self, steps: int, is_dataflow: bool) -> BindingBlock:
        builder, outer = self.builder, set(self.values)
        builder.begin_block(is_dataflow)
        for _ in range(steps):
            any(self._attempt(self._next_step()) for _ in range(5))
        local = [v for v in self.values if isinstance(v, DataflowVar) and v not in outer]
        self.values = [v for v in self.values if v not in set(local)]
        for var in self._worth_keeping(local):
            self.values.append(builder.emit_output(var, self.name()))
        return builder.end_block()

    def _worth_keeping(self, values: Sequence[Var]) -> list[Var]:
        """Most values that nothing reads, so that a mistake shows, and a few that are read."""
        data = [v for v in values if is_tensor(v) or isinstance(v.struct_info, TupleStructInfo)]
        data = [v for v in data if not is_void(v.struct_info)]
        kept = [v for v in data[:-1] if self.chance(0.1 if v.vid in self._read else self._use)]
        return kept + data[-1:]

    def _loose_ends(self, values: list[Var]) -> Expr:
        kept = self._worth_keeping(values) or self.values[-1:]
        return kept[0] if len(kept) == 1 else Tuple(kept)

    @contextmanager
    def _nested(self) -> Iterator[None]:
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    # Steps

    def _next_step(self) -> Callable[[], object]:
        steps = {self._operator: 12.0, self._twin: 3}
        if self._interests.has_fragments:
            steps[self._splice] = 8
        if not self._is_plain:
            may_nest, is_open = self._depth < 2, not self.builder.current_block_is_dataflow()
            structures: list[tuple[Callable[[], None], type, float]] = [
                (self._tuple, Tuple, 1.5),
                (self._alias, Var, 0.7),
                (self._constant, Constant, 0.7),
                (self._cast, MatchCast, 0.7),
                (self._run_time_shape, MatchCast, 0.3),
                (self._kernel, GlobalVar, 0.5),
                (self._call, GlobalVar, 1.5 * may_nest),
                (self._closure, Function, 0.5 * may_nest),
                (self._branch, If, 3 * (may_nest and is_open)),
                (self._draw, Call, 1.5 * (self._may_have_effects and is_open)),
                (
                    self._print,
                    Call,
                    3 * (self._may_have_effects and is_open) * (1 + 2 * self._depth),
                ),
            ]
            for step, kind, weight in structures:
                steps[step] = weight * (6 if kind is self._structure else 1)
        return self.random.choices(list(steps), list(steps.values()))[0]

    def _attempt(self, step: Callable[[], object]) -> bool:
        """Take a step, or leave all as it was if some rule refuses it."""
        bindings, values, params = self.builder.open_bindings, self.values[:], self.params[:]
        start = len(bindings)
        try:
            with self.builder.activated():
                step()
        except Error:
            del bindings[start:]
            self.values, self.params = values, params
            return False
        self._read.update(var.vid for binding in bindings[start:] for var in uses(binding.value))
        return True

    def _operand(self, recipe: Recipe = _ANY_TENSOR) -> Var:
        fitting = [value for value in self.values if recipe.suits(value)]
        if fitting and self.chance(0.95):
            return fitting[-1] if self.chance(0.6) else self.recent(fitting)
        is_usual = kind_of(self.main_dtype) in recipe.kinds
        rank = self.pick(*(rank for rank in _RANKS if rank in recipe.ranks))
        name = self.main_dtype if is_usual else self.any_dtype(recipe.kinds)
        return self.fresh(self.shape(rank), name)

    def _drawn_call(self) -> Expr:
        name = (
            self.pick(*self._palette) if self.chance(0.8) else self._interests.operator(self.random)
        )
        recipe = self._interests.recipes[name]
        return recipe.make(self, self._operand(recipe))  # type: ignore[no-any-return]

    def _operator(self) -> None:
        self._unpack(self.emit(self._drawn_call()))

    def _unpack(self, value: Var) -> None:
        """Bring a result to a form that operators take."""
        sinfo = value.struct_info
        if isinstance(sinfo, TupleStructInfo):
            indices = self.shuffled(range(len(sinfo.fields)))
            for index in indices[: self.between(1, len(indices) or 1)]:
                self._unpack(self.emit(TupleGetItem(value, index)))
        elif isinstance(sinfo, TensorStructInfo) and sinfo.dims and not is_tensor(value):
            self._match(value, [self._new_size() if dim is None else dim for dim in sinfo.dims])

    def _new_size(self) -> ScalarVar:
        return ScalarVar(self.name("s"), "int64")

    def _match(self, value: Var, shape: Sequence[Any]) -> None:
        target = TensorStructInfo(shape, dtype(value))
        self.values.append(self.builder.match_cast(value, target, self.name()))

    def _twin(self) -> None:
        """An earlier call again: as it was, with its operands swapped, or with other attributes."""
        values = map(self.builder.lookup_binding, self.values)
        visible = set(self.values)
        calls = [v for v in values if isinstance(v, Call) and visible.issuperset(uses(v))]
        if not calls or is_impure_call(call := self.recent(calls)):
            raise Error("there is no call to repeat")
        call = _varied(self, call, self._interests.recipes) if self.chance(0.7) else call
        self._unpack(self.emit(Call(call.op, call.args, call.attrs, call.sinfo_args)))

    def _tuple(self) -> None:
        fields: list[Expr] = [self._operand() for _ in range(self.between(1, 3))]
        fields += [self.like(fields[0]), Tuple(fields[::-1])][: self.between(0, 2)]
        self._unpack(self.emit(Tuple(self.shuffled(fields))))

    def _alias(self) -> None:
        self.emit(self._operand())

    def _constant(self) -> None:
        shape = [self.between(1, 4) for _ in range(self.between(0, 3))]
        self.emit(self.constant(shape, self.main_dtype))

    def _cast(self) -> None:
        x = self._operand()
        self._match(x, [self._new_size() if self.chance(0.4) else dim for dim in dims(x)])

    def _run_time_shape(self) -> None:
        x = self._operand()
        shape = self.emit(op.tensor_to_shape(op.shape_to_tensor(op.shape_of(x))))
        self._match(self.emit(op.reshape(op.flatten(x), shape)), dims(x))

    def _kernel(self) -> None:
        call = self.builder.normalize(self._drawn_call())
        lower = operator_name(call) and call.op.get_attr("FLegalize")
        self._unpack(self.emit((lower and lower(self.builder, call)) or call))

    def _print(self) -> None:
        self._is_pure = False
        self.builder.emit(op.print(format=self.name("mark ") + "!" * self.between(0, 3)), "_")

    def _draw(self) -> None:
        x = self._operand(_FLOAT_TENSOR)
        draw = self.pick(op.random_uniform, op.random_normal)
        self._is_pure = False
        for _ in range(self.between(1, 2)):  # Two draws look alike, and are not.
            self.emit(draw(dims(x), dtype(x), self.pick(None, None, None, 0, 1)))

    def _branch(self) -> None:
        x, condition = self._operand(), self._condition()
        is_statement = self._may_have_effects and self.chance(0.3)

        def result(inner: list[Var]) -> Expr:
            if is_statement:
                self._print()
                return Tuple([])
            alike = [value for value in inner if value.struct_info == x.struct_info]
            return alike[-1] if alike else self.like(x)

        with self._nested():
            arms = [self._sequence(self.between(0, 2), result) for _ in range(2)]
        self._unpack(self.emit(self.builder.make_if(condition, *arms)))

    def _condition(self) -> Expr:
        condition = self.tensor([], "bool")
        if self.chance(0.3):
            number = self.tensor([], self.pick("int32", "float32"))
            compare = self.pick(op.less, op.greater_equal, op.equal, op.not_equal)
            condition = self.emit(compare(number, self.like(number)))
        if self.chance(0.3):
            logic = self.pick(op.logical_and, op.logical_or)(condition, self.like(condition))
            condition = self.emit(self.pick(op.logical_not(condition), logic))
        return condition

    def _call(self) -> None:
        """A new private function, called once or twice."""
        args = [self._operand() for _ in range(self.between(1, 3))]
        callee = _Generator(self.random, BlockBuilder(), self._interests, self._depth + 1)
        callee.builder.module = self.builder.module
        callee._palette, callee.main_dtype, callee._extents = self._palette, self.main_dtype, [2, 3]
        callee._may_have_effects = (
            self._may_have_effects and not self.builder.current_block_is_dataflow()
        )
        symbols: dict[str, ScalarVar] = {}
        for arg in args:
            shape = [
                dim if isinstance(dim, int) else symbols.setdefault(str(dim), callee._new_size())
                for dim in dims(arg)
            ]
            callee.param(TensorStructInfo(shape, dtype(arg)))
        callee.symbols, callee.takes_params = list(symbols.values()), False
        with callee.builder.activated():
            callee.builder.scope.enter(callee.params)
            body = callee._sequence(self.between(1, 3), callee._loose_ends)
        name = self.add_function(Function(callee.params, body, None, callee._is_pure))
        self._is_pure &= callee._is_pure
        self._call_repeatedly(name, args)

    def _closure(self) -> None:
        x, may_have_effects = self._operand(), self._may_have_effects
        param = Var(self.name("x"), x.struct_info)
        outer, self._may_have_effects = self.values, False
        self.values = [*(v for v in outer if not isinstance(v, DataflowVar)), param]
        try:
            with self._nested():
                body = self._sequence(self.between(1, 2), self._loose_ends)
        finally:
            self.values, self._may_have_effects = outer, may_have_effects
        self._call_repeatedly(self.emit(Function([param], body)), [x])

    def _call_repeatedly(self, callee: Expr, args: Sequence[Expr]) -> None:
        self._unpack(self.emit(Call(callee, args)))
        if self.chance(0.4):
            self._unpack(self.emit(Call(callee, [self.like(arg) for arg in args])))

    def _splice(self) -> None:
        fragment = self._interests.fragment(self.random)
        self._unpack(_Splice(self, fragment, self._interests.recipes).emit())


def _varied(d: Draw, call: Call, recipes: Mapping[str, Recipe]) -> Call:
    """A call of the same operator, with its operands swapped, or other attributes or operands."""
    recipe, operands = recipes.get(operator_name(call)), uses(call)
    if len(call.args) == 2 and all(map(is_tensor, call.args)) and d.chance(0.3):
        return Call(call.op, call.args[::-1], call.attrs, call.sinfo_args)
    floats = [arg for arg in call.args if is_tensor(arg) and dtype(arg).is_float]
    if recipe and operands and is_tensor(operands[0]) and d.chance(0.3):
        replaced = d.pick(operands[0], *floats)  # Other integers may be indices or divisors.
        args = [d.like(arg) if arg is replaced else arg for arg in call.args]
        return Call(call.op, args, call.attrs, call.sinfo_args)
    if recipe is None or not operands or not recipe.suits(operands[0]):
        return call
    new = recipe.make(d, operands[0])
    if not isinstance(new, Call):
        return call
    is_alike = new.op is call.op and new.attrs is not None
    return Call(call.op, call.args, new.attrs) if is_alike and d.chance(0.5) else new


class _Splice:
    def __init__(self, d: Draw, fragment: Fragment, recipes: Mapping[str, Recipe]) -> None:
        self._draw, self._fragment, self._recipes = d, fragment, recipes
        self._rate = d.pick(0.1, 0.3, 0.6)  # At which parts are drawn anew.
        self._sizes = {s: d.pick(*d.symbols, int64(d.between(1, 4))) for s in fragment.sizes}
        self._common_extent = d.pick(0, 0, 0, d.between(2, 4))
        self._shrinks = d.chance(0.8)
        self._extents: dict[int, int] = {}
        self._dtypes = {fragment.dtype: d.any_dtype()} if d.chance(0.3) else {}
        self._new: dict[Id | Expr, Expr] = {}
        self._read: set[Id | Expr] = set()

    def emit(self) -> Var:
        for binding in self._fragment.bindings:
            var = self._new[binding.var.vid] = self._copy(binding.value, self._rate)
        return var

    def _copy(self, old: Expr, rate: float) -> Var:
        d, value = self._draw, remade(old, self._leaf, self._scalar)
        if isinstance(value, Call):
            recipe = self._recipes.get(operator_name(value))
            is_unsuited = recipe and is_tensor(value.args[0]) and not recipe.suits(value.args[0])
            if is_impure_call(value) or (self._dtypes and is_unsuited):
                raise Error("the call does not fit here")
            value = _varied(d, value, self._recipes) if d.chance(rate) else value
        return d.emit(value)

    def _scalar(self, scalar: PrimExpr) -> Any:
        if isinstance(scalar, IntImm):
            return IntImm(scalar.dtype, self._extent(scalar.value))
        return substitute(scalar, self._sizes)

    def _extent(self, old: int) -> int:
        if _LARGEST_KEPT < old < 2**20 and self._shrinks:
            return self._extents.setdefault(old, self._common_extent or self._draw.between(2, 6))
        return self._common_extent if self._common_extent and 1 < old <= _LARGEST_KEPT else old

    def _leaf(self, old: Any) -> Any:
        key = old.vid if isinstance(old, Var) else old
        if key not in self._new:
            self._new[key] = self._stand_in(old)
        elif key in self._read and isinstance(old, Var) and self._draw.chance(self._rate / 2):
            # What was shared is so no longer.
            value = next((b.value for b in self._fragment.bindings if b.var.vid is key), None)
            return self._stand_in(old) if value is None else self._copy(value, 1)
        self._read.add(key)
        return self._new[key]

    def _stand_in(self, old: Any) -> Any:
        d, module = self._draw, self._fragment.module
        if isinstance(old, GlobalVar):
            if len(reachable(module, [old.name_hint])) > 1:
                raise Error("only a function that calls no other is copied")
            function = module[old].without_attr("global_symbol")
            is_graph = isinstance(function, Function)
            return d.add_function(copy_with_new_vars(function) if is_graph else function)
        if isinstance(old, Constant):
            name, shape = self._dtypes.get(dtype(old), dtype(old)), [*map(self._extent, dims(old))]
            is_lossy = name != dtype(old) and not DataType(name).is_float
            if is_lossy or shape != dims(old) or d.chance(self._rate):
                return d.constant(shape, name)
            return Constant(old.data.numpy().astype(DataType(name).numpy))
        if isinstance(old, Var):
            return self._value(map_struct_info(old.struct_info, self._scalar, lambda _: None))
        return old

    def _value(self, sinfo: Any) -> Expr:
        d = self._draw
        if isinstance(sinfo, TupleStructInfo):
            return d.emit(Tuple(map(self._value, sinfo.fields)))
        if not is_tensor(model := Var("model", sinfo)):
            raise Error(f"there is no value of {sinfo}")
        make = d.tensor if d.chance(0.3) else d.fresh
        return make(dims(model), self._dtypes.get(sinfo.dtype, sinfo.dtype))
