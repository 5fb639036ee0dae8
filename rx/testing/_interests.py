"""What a pass cares about, learnt from its code and from what it changes."""

from __future__ import annotations

import gc
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from random import Random
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from rx.analysis import bindings_in, named_functions, uses, walk
from rx.arith import variables_in
from rx.arith.nodes import Var as ScalarVar
from rx.core import Binding, Call, Constant, Function, If, MatchCast, Tuple, operator_name
from rx.ir import GlobalVar, IRModule, Op
from rx.testing._recipes import RECIPES, guessed_recipe

_LONGEST_FRAGMENT = 8
_MOST_OBJECTS = 20_000
# The words by which a pass's code shows that it looks at a kind of node.
_STRUCTURES: dict[str, type] = {
    **dict.fromkeys(["If", "visit_if_"], If),
    **dict.fromkeys(["Tuple", "TupleGetItem", "visit_tuple_", "visit_tuple_getitem_"], Tuple),
    **dict.fromkeys(["MatchCast", "visit_match_cast_"], MatchCast),
    **dict.fromkeys(["GlobalVar", "visit_global_var_", "inline_functions"], GlobalVar),
    # Effects.
    **dict.fromkeys(["relax.print", "relax.random_uniform", "relax.random_normal"], Call),
    "visit_function_": Function,
    "Constant": Constant,
}


class Fragment(NamedTuple):
    """A binding, after the nearest of those that it depends on."""

    bindings: list[Binding]
    module: IRModule

    @property
    def sizes(self) -> list[ScalarVar]:
        values = (node for b in self.bindings for node in (b.var, *walk(b.value)))
        infos = (value.struct_info_ for value in values if value.struct_info_)
        return list(dict.fromkeys(size for sinfo in infos for size in variables_in(sinfo)))

    @property
    def kind(self) -> tuple[str, ...]:
        """Its last operator, and those of that one's distinct operands."""
        *earlier, last = self.bindings
        operands = {var.vid for var in uses(last.value)}
        nearest = (binding for binding in earlier if binding.var.vid in operands)
        return tuple(operator_name(binding.value) for binding in (*nearest, last))

    @property
    def dtype(self) -> str:
        """That of its first operand."""
        operands = (var for binding in self.bindings for var in uses(binding.value))
        return next((getattr(var.struct_info, "dtype", "") for var in operands), "")


class Interests:
    """Chooses operators and fragments of programs. With nothing learnt, it favours none."""

    def __init__(self) -> None:
        self.recipes = dict(RECIPES)
        self.numbers: list[float] = []
        self.touched: Counter[str] = Counter()
        self._seen: Counter[str] = Counter()
        self._named: list[str] = []
        self._structures: list[type] = []
        # By kind, so that a rare kind is drawn as often as a common one.
        self._fragments: dict[tuple[str, ...], deque[Fragment]] = {}
        self._examples: list[Fragment] = []

    def operator(self, random: Random) -> str:
        if self._named and random.random() < 0.6:
            return random.choice(self._named)
        touched = [name for name in self.touched if name in self.recipes]
        if touched and random.random() < 0.5:
            rates = [(self.touched[name] / (self._seen[name] + 2)) ** 2 for name in touched]
            return random.choices(touched, rates)[0]
        weights = [recipe.weight for recipe in self.recipes.values()]
        return random.choices(list(self.recipes), weights)[0]

    def structure(self, random: Random) -> type | None:
        """A kind of node to have many of."""
        if self._structures and random.random() < 0.4:
            return random.choice(self._structures)
        return random.choice(list(_STRUCTURES.values())) if random.random() < 0.15 else None

    @property
    def has_fragments(self) -> bool:
        return bool(self._fragments or self._examples)

    def fragment(self, random: Random) -> Fragment:
        if self._examples and (not self._fragments or random.random() < 0.4):
            return random.choice(self._examples)
        return random.choice(random.choice(list(self._fragments.values())))

    def read_code(self, a_pass: object) -> None:
        """Favour the operators and numbers that a pass mentions, before it has changed anything."""
        names, numbers = set(), set()
        operators = {name: Op.get(name) for name in Op.list_op_names()}
        operators = {name: each for name, each in operators.items() if each.has_attr("FMake")}
        short = {name.rpartition(".")[2]: name for name in self.recipes}
        short |= {name.partition(".")[2]: name for name in self.recipes}
        for part in _parts_of(a_pass):
            if isinstance(part, (Op, str)):
                name = part.name if isinstance(part, Op) else part
                names.add(short.get(name, name))
            elif type(part) in (int, float) and abs(part) < 2**31:
                numbers.add(part)
        for name in sorted(names & operators.keys()):
            if not name.startswith("relax.") or name in self.recipes or _is_users(operators[name]):
                self.recipes.setdefault(name, guessed_recipe(operators[name]))
                self._named.append(name)
        self._structures = [kind for word, kind in _STRUCTURES.items() if word in names]
        self.numbers = sorted(numbers)

    def add_example(self, module: IRModule) -> None:
        for _, func in named_functions(module):
            self._examples += _fragments(module, func, bindings_in(func))

    def learn(self, before: IRModule, after: IRModule) -> None:
        """Note which bindings of a program the pass has changed."""
        for name, func in named_functions(before):
            bindings = list(bindings_in(func))
            self._seen.update(operator_name(binding.value) for binding in bindings)
            new = after.by_name.get(name)
            if new is func or not isinstance(new, Function):
                continue
            kept = set(map(_signature, bindings_in(new)))
            touched = [binding for binding in bindings if _signature(binding) not in kept]
            self.touched.update(filter(None, (operator_name(binding.value) for binding in touched)))
            for fragment in _fragments(before, func, touched):
                self._fragments.setdefault(fragment.kind, deque(maxlen=8)).append(fragment)


def _signature(binding: Binding) -> tuple[object, ...]:
    """What tells a changed binding, but not one whose operand was only replaced."""
    value = binding.value
    attrs = value.attrs if isinstance(value, Call) else None
    return binding.var.name_hint, type(value), operator_name(value), attrs and str(attrs.entries)


def _fragments(module: IRModule, func: Function, ends: Iterable[Binding]) -> Iterator[Fragment]:
    flat = (b for b in bindings_in(func) if not isinstance(b.value, (If, Function)))
    bindings = [binding for binding in flat if not isinstance(binding, MatchCast)]
    positions = {binding.var.vid: position for position, binding in enumerate(bindings)}
    for end in ends:
        found = [positions[end.var.vid]] if end.var.vid in positions else []
        for position in found:  # Breadth first.
            for var in uses(bindings[position].value):
                is_new = var.vid in positions and positions[var.vid] not in found
                if is_new and len(found) < _LONGEST_FRAGMENT:
                    found.append(positions[var.vid])
        if found:
            yield Fragment([bindings[position] for position in sorted(found)], module)


def _is_users(operator: Op) -> bool:
    return not _is_library(operator.get_attr("FMake"))


def _is_library(definition: Any) -> bool:
    package = str(getattr(definition, "__module__", "")).partition(".")[0]
    return package in ("rx", "builtins", "numpy")


def _parts_of(root: object) -> Iterator[Any]:
    """What an object holds, and what its code names. Of rx's own code it reads nothing."""
    seen, pending = {id(root): root}, deque([root])
    while pending and len(seen) < _MOST_OBJECTS:
        part = pending.popleft()
        yield part
        for inner in _held_by(part):
            if id(inner) not in seen:
                seen[id(inner)] = inner
                pending.append(inner)


def _held_by(part: Any) -> list[Any]:
    if isinstance(part, (ModuleType, Op)):
        return []
    if isinstance(part, Constant):
        return [float(number) for number in part.data.numpy().flat[:4]]
    if isinstance(part, type):
        return [] if _is_library(part) else [*vars(part).values(), *part.__bases__]
    if isinstance(part, FunctionType):
        if _is_library(part):
            return [part.__name__, part.__closure__]
        words = list(_words_in(part.__code__))
        named = (part.__globals__.get(word) for word in words if isinstance(word, str))
        return [*words, *named, part.__closure__, part.__defaults__]
    return gc.get_referents(part)


def _words_in(code: CodeType) -> Iterator[Any]:
    yield from code.co_names
    for constant in code.co_consts:
        yield from _words_in(constant) if isinstance(constant, CodeType) else [constant]
