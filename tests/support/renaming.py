"""Giving everything in a program a name that is likely to trip a printer or a parser."""

import copy
import random

import rx
from rx import tir
from rx.ir._node import set_field
from rx.ir._walk import post_order

AWKWARD_NAMES = [
    *"stored metadata cls Module R T I tvm rx range float min max sum int math main".split(),
    *"class if None True lambda match __debug__ float32 void root output vdevice data".split(),
    *"_ _x __x ___x _Module__x __x__ __class__ __slots__ _functions __ x x_1 x_handle".split(),
    *"branch nested function v v1x class_ R_1 cls_1 é ﬁ fi \uff58 \uff32 ª a 变量".split(),
    *["", "?", "1x", "enc.w", "enc_w", "x.data", "a b", "a\nb", 'a"b', "a\\", "n * 2", "\0", "😀"],
    "e\N{COMBINING ACUTE ACCENT}",
    'stored("tensor_0")',
]


def renamed(program, seed):
    """A copy with other names, drawn from so few that they meet each other."""
    draw = random.Random(seed)
    names = draw.sample(AWKWARD_NAMES, draw.choice([1, 2, 4, 8]))
    program = copy.deepcopy(program)
    is_module = isinstance(program, rx.IRModule)
    functions = program.by_name if is_module else {program.attrs.get("global_symbol", ""): program}
    unused = list(dict.fromkeys([*names, *functions]))
    keys = {key: unused.pop(draw.randrange(len(unused))) for key in functions}
    for node in list(post_order(program)):
        if isinstance(node, rx.Var):
            node.vid.name_hint = draw.choice(names)
        elif isinstance(node, (tir.Var, tir.Buffer)):
            set_field(node, "name", draw.choice(names))
        elif isinstance(node, tir.SBlock):
            set_field(node, "name_hint", draw.choice(names))
        elif isinstance(node, rx.GlobalVar):
            set_field(node, "name_hint", keys[node.name_hint])

    def with_symbol(function, key):
        if "global_symbol" not in function.attrs:
            return function
        symbol = draw.choice(names) if is_module and draw.random() < 0.3 else key
        return function.with_attr("global_symbol", symbol)

    functions = {keys[key]: with_symbol(function, keys[key]) for key, function in functions.items()}
    if is_module:
        return rx.IRModule(functions, program.attrs, program.global_infos)
    return functions.popitem()[1]
