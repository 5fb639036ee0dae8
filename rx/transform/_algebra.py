"""The passes that apply algebraic rules until none matches."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate, product, zip_longest
from math import prod
from typing import Any, TypeAlias

from rx import op
from rx.analysis import Aliases, KnownEarly, bindings_in, known_dims, prerequisites, uses
from rx.arith import evaluate, variables_in
from rx.arith.nodes import IntImm
from rx.core import (
    UPPER_BOUND,
    Binding,
    Call,
    Expr,
    Function,
    Id,
    Tuple,
    TupleGetItem,
    Var,
    VarBinding,
    bounds_of,
    const,
    operator_name,
)
from rx.dpl import (
    DFPattern,
    Matcher,
    is_const,
    is_op,
    is_tuple_get_item,
    rewrite_until_settled,
    same_dims,
    same_scalar,
    wildcard,
)
from rx.ir import IRModule, RunError, check_callback
from rx.ir.transform import Pass, PassInfo, makes_pass
from rx.transform._pass import StandardFunctionPass
from rx.transform._transposes import permutation_of, transposes, transposition

Found: TypeAlias = Mapping[DFPattern, Any]
Rule: TypeAlias = Callable[[Found, "Known"], Expr | None]  # None declines.


class Known:
    """The bounds of a function, its weights, and the values that a rule may look through."""

    def __init__(self, func: Function) -> None:
        self.bounds = bounds_of(func)
        self._weights = KnownEarly(func)
        self._early = {weight.vid for weight in self._weights.weights}
        self._matcher = Matcher({})

    def enter(self, run: Sequence[Binding]) -> None:
        self._early |= {binding.var.vid for binding in run if self._weights.admit(binding)}
        self._matcher = Matcher({b.var.vid: b.value for b in run if isinstance(b, VarBinding)})

    def match(self, pattern: DFPattern, value: Expr) -> Found | None:
        found = self._matcher.first(pattern, value)
        return None if found is None else found.exprs

    def value_of(self, expr: Expr) -> Any:
        return self._matcher.resolve(expr)

    def is_early(self, *values: Expr) -> bool:
        """Whether the weights and constants determine all of these."""
        return all(var.vid in self._early for value in values for var in uses(value))


def _rule_pass(name: str, rules: Mapping[DFPattern, Rule]) -> Pass:
    """A pass that applies the first rule that accepts each value, until none does."""

    def rewrite(func: Function, mod: IRModule, _: object) -> Function:
        known = Known(func)

        def replacement(value: Expr) -> Expr | None:
            for pattern, rule in () if isinstance(value, Var) else rules.items():
                found = known.match(pattern, value)
                if found is not None and (new := rule(found, known)) is not None:
                    return new
            return None

        def propose(run: Sequence[Binding]) -> dict[Id, Expr]:
            known.enter(run)
            return {b.var.vid: new for b in run if (new := replacement(b.value)) is not None}

        return rewrite_until_settled(func, propose, mod)

    return StandardFunctionPass(rewrite, PassInfo(0, name))


def _call(name: str, *operands: DFPattern) -> DFPattern:
    """It adds nothing to a `PatternContext` that the user may have open."""
    return is_op(f"relax.{name}")(*operands, add_constraint=False)


def _matmul(lhs: DFPattern | None = None, rhs: DFPattern | None = None) -> DFPattern:
    return _call("matmul", lhs or wildcard(), rhs or wildcard())


def _may_regroup(*calls: Any) -> bool:
    """Whether these sums and products are of one dtype, in which their grouping is free.

    It is not in float16, where another grouping overflows for ordinary values.
    """
    dtype, *others = {x.struct_info.dtype for call in calls for x in (call, *call.args)}
    return not others and dtype not in ("bool", "float16") and not dtype.startswith("float8")


_LARGE = 2**31  # Stands for a size that has no upper bound.
_INNER = _matmul()
_TRANSPOSED = _call("permute_dims", _INNER)


@makes_pass
def AdjustMatmulOrder() -> Pass:
    """Choose between `(a @ b) @ c` and `a @ (b @ c)`, also through a transposed product.

    Two weights go together. Otherwise a grouping changes if the other one takes fewer
    multiplications at every size that "tir_var_lower_bound" and "tir_var_upper_bound" allow.
    """
    sides = {_matmul(lhs=inner): True for inner in (_INNER, _TRANSPOSED)}
    sides |= {_matmul(rhs=inner): False for inner in (_INNER, _TRANSPOSED)}
    rules = {outer: partial(_regrouped, outer, is_left) for outer, is_left in sides.items()}
    return _rule_pass("AdjustMatmulOrder", rules)


def _regrouped(pattern: DFPattern, is_left: bool, found: Found, known: Known) -> Expr | None:
    outer, inner = found[pattern], found[_INNER]
    pair = [(x, x.struct_info.dims) for x in inner.args]
    other = outer.args[is_left]
    if not (_may_regroup(outer, inner) and all(x.struct_info.dims for x in (*inner.args, other))):
        return None
    if _TRANSPOSED in found:  # (a @ b).T == b.T @ a.T
        if transposes(found[_TRANSPOSED]) is None or any(len(dims) < 2 for _, dims in pair):
            return None
        pair = [_transposed(*factor) for factor in reversed(pair)]
    third = other, other.struct_info.dims
    (a, b, c), shapes = zip(*([*pair, third] if is_left else [third, *pair]), strict=True)
    ranks = list(map(len, shapes))
    if ranks[1] < 2 or (1 in ranks and ranks[1] > 2):
        return None  # A vector drops an axis, and the batch would be taken for rows or columns.
    if known.is_early(*inner.args) or any(dim is None for shape in shapes for dim in shape):
        return None
    # An empty sum is 0 whatever its factors are. Regrouped, that 0 could meet a NaN or an infinity.
    if _may_be_zero(shapes[1][-1 if is_left else -2], known):
        return None
    is_better = known.is_early(other, b) or _saves_work(shapes, is_left, known)
    if not is_better:
        return None
    return op.matmul(a, op.matmul(b, c)) if is_left else op.matmul(op.matmul(a, b), c)


def _transposed(x: Expr, dims: Sequence[Any]) -> tuple[Expr, list[Any]]:
    axes = transposition(len(dims))
    return op.permute_dims(x, None if len(dims) == 2 else axes), [dims[axis] for axis in axes]


def _may_be_zero(dim: Any, known: Known) -> bool:
    return any(_extent(dim, sizes) <= 0 for sizes in _extremes([dim], known, least=0))


def _extent(dim: Any, sizes: dict[Any, int]) -> int:
    try:
        return int(evaluate(dim, sizes))
    except RunError:  # It divides by a size that is 0 there.
        return 0


def _saves_work(shapes: Sequence[Sequence[Any]], is_left: bool, known: Known) -> bool:
    """Work is linear in each size, so the ends of their ranges decide."""
    for sizes in _extremes([dim for shape in shapes for dim in shape], known, least=1):
        a, b, c = ([max(_extent(dim, sizes), 1) for dim in shape] for shape in shapes)
        a, c = [1, *a] if len(a) == 1 else a, [*c, 1] if len(c) == 1 else c
        left, right = _work(a, b) + _work(_shape(a, b), c), _work(b, c) + _work(a, _shape(b, c))
        if left <= right if is_left else right <= left:
            return False
    return True


def _extremes(dims: Sequence[Any], known: Known, least: int) -> Iterator[dict[Any, int]]:
    """Each way to put the sizes in some dimensions at the ends of their ranges."""
    ranges: dict[Any, list[int]] = {v: [least, _LARGE] for dim in dims for v in variables_in(dim)}
    for bound in known.bounds:
        if bound.size in ranges:
            ranges[bound.size][bound.key == UPPER_BOUND] = max(bound.limit, least)
    return (dict(zip(ranges, corner, strict=True)) for corner in product(*ranges.values()))


def _shape(a: list[int], b: list[int]) -> list[int]:
    batch = [max(pair) for pair in zip_longest(a[-3::-1], b[-3::-1], fillvalue=1)]
    return [*reversed(batch), a[-2], b[-1]]


def _work(a: list[int], b: list[int]) -> int:
    return prod(_shape(a, b)) * a[-1]


_SUM = _call("add", wildcard(), wildcard())
_PERMUTED_SUM = _call("permute_dims", _SUM)


@makes_pass
def ExpandMatmulOfSum() -> Pass:
    """Turn `x @ (a + b)` into `x @ a + x @ b`, unless the weights determine the sum."""
    patterns = _matmul(rhs=_SUM), _matmul(rhs=_PERMUTED_SUM)
    return _rule_pass("ExpandMatmulOfSum", {p: partial(_expanded, p) for p in patterns})


def _expanded(pattern: DFPattern, found: Found, known: Known) -> Expr | None:
    product, terms = found[pattern], found[_SUM].args
    is_broadcast = not same_dims(*(term.struct_info.dims for term in terms))
    if is_broadcast or known.is_early(*terms) or not _may_regroup(product, found[_SUM]):
        return None
    if _PERMUTED_SUM in found:
        terms = [op.permute_dims(term, found[_PERMUTED_SUM].attrs.axes) for term in terms]
    return op.add(*(op.matmul(product.args[0], term) for term in terms))


_TAKE = _call("take", wildcard(), wildcard())
_PRODUCT_OF_TAKE = _matmul(rhs=_TAKE)


@makes_pass
def ReorderTakeAfterMatmul() -> Pass:
    """Turn `x @ take(w, indices)` into a `take` from `x @ w`.

    The indices are a vector, which selects columns, or one matrix for each of a batch.
    """
    return _rule_pass("ReorderTakeAfterMatmul", {_PRODUCT_OF_TAKE: _taken_after})


def _taken_after(found: Found, known: Known) -> Expr | None:
    product, take = found[_PRODUCT_OF_TAKE], found[_TAKE]
    x, (table, indices) = product.args[0], take.args
    ndim, mode = table.struct_info.ndim, take.attrs.mode
    is_vector = getattr(indices.struct_info, "ndim", 0) == 1
    if ndim < 2 or x.struct_info.ndim < 1 or not is_vector or mode == "nan":
        return None
    axis = take.attrs.axis % ndim
    if axis == ndim - 1:
        whole = op.matmul(x, table, product.attrs.out_dtype)
        return op.take(whole, indices, product.struct_info.ndim - 1, mode)
    return _for_each_of_a_batch(product, take) if axis == 0 and ndim == 3 else None


def _for_each_of_a_batch(product: Any, take: Any) -> Expr | None:
    x, (table, indices) = product.args[0], take.args
    dims = [*x.struct_info.dims, *table.struct_info.dims]
    if len(dims) != 6 or any(dim is None for dim in dims):
        return None
    batch, rows, _, count, inner, columns = dims
    if not same_scalar(batch, indices.struct_info.dims[0]):
        return None
    side_by_side = op.reshape(op.permute_dims(table, [1, 0, 2]), [inner, count * columns])
    whole = op.matmul(x, side_by_side, product.attrs.out_dtype)
    chosen = op.take(op.reshape(whole, [batch, rows, count, columns]), indices, 2, take.attrs.mode)
    return op.einsum([chosen], "ijik->ijk")


_CONCAT = _call("concat", wildcard())
_PERMUTED_PART = _call("permute_dims", wildcard())


@makes_pass
def ReorderPermuteDimsAfterConcat() -> Pass:
    """Turn `concat([permute_dims(a), permute_dims(b)])` into `permute_dims(concat([a, b]))`."""
    return _rule_pass("ReorderPermuteDimsAfterConcat", {_CONCAT: _permuted_after})


def _permuted_after(found: Found, known: Known) -> Expr | None:
    joined = known.value_of(found[_CONCAT].args[0])
    fields = joined.fields if isinstance(joined, Tuple) else ()
    if len(fields) < 2 or not all(known.match(_PERMUTED_PART, field) for field in fields):
        return None
    parts = list(map(known.value_of, fields))
    axes = permutation_of(parts[0])
    if not axes or any(permutation_of(part) != axes for part in parts):
        return None
    whole = op.concat([part.args[0] for part in parts], axes[found[_CONCAT].attrs.axis or 0])
    return op.permute_dims(whole, parts[0].attrs.axes)


_RESHAPE = _call("reshape", wildcard(), wildcard())
_TWO_RESHAPES = _call("reshape", _RESHAPE, wildcard())


@makes_pass
def RemoveRedundantReshape() -> Pass:
    """Keep only the last of a chain of reshapes, and none that gives its operand's shape."""
    return _rule_pass(
        "RemoveRedundantReshape", {_TWO_RESHAPES: _last_reshape, _RESHAPE: _unreshaped}
    )


def _last_reshape(found: Found, known: Known) -> Expr:
    return op.reshape(found[_RESHAPE].args[0], found[_TWO_RESHAPES].args[1])


def _unreshaped(found: Found, known: Known) -> Expr | None:
    source = found[_RESHAPE].args[0]
    return source if same_dims(source.struct_info.dims, found[_RESHAPE].struct_info.dims) else None


_CONVOLUTION = _call("nn.conv2d", wildcard(), is_const())
_NORM = _call("nn.batch_norm", _CONVOLUTION, *(is_const() for _ in range(4)))


@makes_pass
def FoldBatchnormToConv2D() -> Pass:
    """Turn `batch_norm(conv2d(x, w), ...)[0]` into a convolution and a bias, for `FoldConstant`.

    The weights and statistics must be constants, and the norm must have `training=False`.
    """
    return _rule_pass("FoldBatchnormToConv2D", {is_tuple_get_item(_NORM, 0): _folded})


def _folded(found: Found, known: Known) -> Expr | None:
    convolution, norm = found[_CONVOLUTION], found[_NORM]
    (x, weight), (_, gamma, beta, mean, variance) = convolution.args, norm.args
    kernel_layout, layout = convolution.attrs.kernel_layout, convolution.attrs.out_layout
    dtype = weight.struct_info.dtype
    is_plain = len(kernel_layout) == len(layout) == 4 and layout[norm.attrs.axis] == "C"
    # In a narrow dtype the scaled weights would be rounded, where the norm itself is not.
    if norm.attrs.training or not is_plain or {dtype, dtype.working} != {mean.struct_info.dtype}:
        return None

    def along(axis: str, axes: str, vector: Expr) -> Expr:
        return op.reshape(vector, [mean.struct_info.dims[0] if a == axis else 1 for a in axes])

    deviation = op.sqrt(op.add(variance, const(norm.attrs.epsilon, dtype)))
    scale = op.divide(gamma if norm.attrs.scale else const(1, dtype), deviation)
    bias = op.subtract(beta if norm.attrs.center else const(0, dtype), op.multiply(mean, scale))
    scaled = op.multiply(weight, along("O", kernel_layout, scale))
    return op.add(Call(convolution.op, [x, scaled], convolution.attrs), along("C", layout, bias))


Check: TypeAlias = Callable[[Var, list[Expr], list[Expr], dict[Var, Expr]], bool]

_ACTIVATIONS = {f"relax.nn.{name}" for name in ("relu", "gelu", "gelu_tanh", "silu")}


@makes_pass
def CombineParallelMatmul(check: Check | None = None) -> Pass:
    """Turn `x @ a` and `x @ b` into the parts of `x @ concat([a, b])`.

    A bias or an activation that follows every product is applied before the split too.
    `check(x, weights, biases, values)` may refuse a group. `values` has each variable's value.
    """
    if check is not None:
        check_callback(check, "`check`", "x", "weights", "biases", "values")

    def combine(func: Function, mod: IRModule, _: object) -> Function:
        values = [*(binding.value for binding in bindings_in(func)), func.body.body]
        readers = Counter(var.vid for value in values for var in uses(value))
        return rewrite_until_settled(
            func, lambda run: _ParallelProducts(run, readers).combined(check), mod
        )

    return StandardFunctionPass(combine, PassInfo(0, "CombineParallelMatmul"))


class _ParallelProducts:
    def __init__(self, bindings: Sequence[Binding], readers: Counter[Id]) -> None:
        plain: list[Any] = [binding for binding in bindings if isinstance(binding, VarBinding)]
        self._values = {binding.var: binding.value for binding in plain}
        self._sole_reader = {v.vid: b for b in plain for v in uses(b.value) if readers[v.vid] == 1}
        self._groups = list(_parallel(plain))
        # What needs one of the products cannot be an operand of theirs.
        self._late = {binding.var.vid for group in self._groups for binding in group}
        for binding, earlier in zip(bindings, prerequisites(bindings, Aliases({})), strict=True):
            if any(bindings[position].var.vid in self._late for position in earlier):
                self._late.add(binding.var.vid)

    def combined(self, check: Check | None) -> dict[Id, Expr]:
        replacements: dict[Id, Expr] = {}
        for group in self._groups:
            ready = [binding for binding in group if self._is_ready(binding.value.args[1])]
            fixed = [binding for binding in ready if isinstance(_width(binding), IntImm)]
            # A split is at constant places, so only its last part can be of a symbolic width.
            symbolic = [binding for binding in ready if not isinstance(_width(binding), IntImm)]
            if len(products := fixed + symbolic[:1]) > 1:
                replacements |= self._as_one(products, check)
        return replacements

    def _as_one(self, products: list[Any], check: Check | None) -> dict[Id, Expr]:
        x, result = products[0].value.args[0], products[0].value.struct_info
        weights = [binding.value.args[1] for binding in products]
        biases = [bias for bias in map(self._bias, products) if bias is not None]
        biases = biases if len(biases) == len(products) else []
        if check is not None and not check(x, weights, biases, self._values):
            return {}
        ends = products
        whole = op.matmul(x, op.concat(weights, weights[0].struct_info.ndim - 1), result.dtype)
        if biases:
            ends, whole = self._readers(ends), op.add(whole, op.concat(biases, 0))
        after = self._readers(ends)
        names = {operator_name(binding.value) for binding in after}
        if len(after) == len(ends) and len(names) == 1 and names <= _ACTIVATIONS:
            ends, whole = after, Call(after[0].value.op, [whole], after[0].value.attrs)
        cuts = list(accumulate(_width(binding).value for binding in products[:-1]))
        parts = op.split(whole, cuts, result.ndim - 1)
        return {end.var.vid: TupleGetItem(parts, index) for index, end in enumerate(ends)}

    def _readers(self, bindings: list[Any]) -> list[Any]:
        return [self._sole_reader[b.var.vid] for b in bindings if b.var.vid in self._sole_reader]

    def _bias(self, product: Any) -> Expr | None:
        for reader in self._readers([product]):
            for arg in reader.value.args if operator_name(reader.value) == "relax.add" else ():
                dims, dtype = getattr(arg.struct_info, "dims", None), arg.struct_info.dtype
                fits = same_dims(dims, [_width(product)]) and dtype == product.var.struct_info.dtype
                if fits and self._is_ready(arg):
                    return arg  # type: ignore[no-any-return]
        return None

    def _is_ready(self, value: Expr) -> bool:
        return not any(var.vid in self._late for var in uses(value))


def _parallel(bindings: Sequence[Any]) -> Iterator[list[Any]]:
    """The groups of products of one variable, whose right operands differ in width at most."""
    groups: dict[object, list[Any]] = {}
    for binding in bindings:
        if operator_name(call := binding.value) == "relax.matmul":
            x, weight = call.args[0], call.args[1].struct_info
            dims = known_dims(weight) or ()
            if isinstance(x, Var) and len(dims) > 1 and call.struct_info.ndim > 0:
                key = x.vid, dims[:-1], weight.dtype, call.struct_info.dtype
                groups.setdefault(key, []).append(binding)
    return (group for group in groups.values() if len(group) > 1)


def _width(product: Any) -> Any:
    return product.value.args[1].struct_info.dims[-1]
