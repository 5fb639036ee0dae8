"""Generated programs, each given to both rx and MLIR."""

import random
import re
import shutil
import subprocess
from collections import Counter

import pytest

import rx
from rx.script import R

MLIR = shutil.which("mlir-opt-22")
pytestmark = pytest.mark.skipif(MLIR is None, reason="mlir-opt-22 is not installed")


def mlir(programs, *flags):
    command = [MLIR, "--split-input-file", "--allow-unregistered-dialect", *flags]
    text = "\n// -----\n".join(programs)
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.split("// -----")


def tensor_type(dims):
    return "tensor<*xi32>" if dims is None else f"tensor<{''.join(f'{d}x' for d in dims)}i32>"


class TileCase:
    """`tile(x, multiples)`, where the multiples are constant or computed."""

    def __init__(self, rng):
        self.rng, self.lines = rng, []
        rank = rng.randint(1, 4)
        self.dims = [rng.choice([1, 2, 3, "?"]) for _ in range(rank)]
        known = None if rng.random() < 0.15 else self.dims
        self.x = rx.Var("x", rx.TensorStructInfo(known, "int32"))
        self.type = tensor_type(known)
        is_constant = known is None or rng.random() < 0.4
        name, multiples = self.constant(rank, [1, 2, 5, -1]) if is_constant else self.shape(rank, 2)
        self.call = R.tile(self.x, multiples)
        types = f"({self.type}, !tosa.shape<{rank}>) -> {tensor_type('?' * rank)}"
        self.lines.append(f"%y = tosa.tile %x, {name} : {types}")
        self.text = "\n".join([f"func.func @main(%x: {self.type}) {{", *self.lines, "return }"])

    def emit(self, text, rank, value):
        self.lines.append(f"%s{len(self.lines)} = {text} -> !tosa.shape<{rank}>")
        return f"%s{len(self.lines) - 1}", value

    def constant(self, rank, choices):
        values = self.rng.choices(choices, k=rank)
        text = f"tosa.const_shape {{values = dense<{values}> : tensor<{rank}xindex>}} : ()"
        return self.emit(text, rank, R.const_shape(values))

    def shape(self, rank, depth):
        rng = self.rng
        if depth == 0 and rank == 1 and rng.random() < 0.6:
            axis = rng.randrange(len(self.dims))
            text = f"tosa.dim %x {{axis = {axis} : i32}} : ({self.type})"
            return self.emit(text, 1, R.dim(self.x, axis))
        if depth == 0:
            return self.constant(rank, [1, 2, 3])
        op = rng.choice(
            ["add_shape", "mul_shape", "div_ceil_shape", *["concat_shape"] * (rank - 1)]
        )
        ranks = (1, rank - 1) if op == "concat_shape" else (rank, rank)
        names, values = zip(*(self.shape(r, depth - 1) for r in ranks), strict=True)
        types = ", ".join(f"!tosa.shape<{r}>" for r in ranks)
        return self.emit(f"tosa.{op} {', '.join(names)} : ({types})", rank, getattr(R, op)(*values))


def test_tile_knows_all_that_mlir_does():
    cases = [TileCase(random.Random(seed)) for seed in range(200)]
    known = 0
    for case, output in zip(
        cases, mlir([c.text for c in cases], "--tosa-infer-shapes"), strict=True
    ):
        theirs = re.search(r"tosa\.tile.*-> tensor<(.*)xi32>", output)[1].split("x")
        builder = rx.BlockBuilder()
        with builder.testing_scope([]):
            ours = builder.normalize(case.call).struct_info
        assert (ours.ndim, ours.dtype) == (len(theirs), "int32")
        for our, their in zip(ours.dims, theirs, strict=True):
            assert their == "?" or our.value == int(their), case.text
            known += their != "?"
    assert known > 50


TENSOR, SHAPE = "tensor<?x?xi32>", "!shape.shape"
SHARED_NAMES = "abs|shape_of|get_extent|add|mul|from_extents"


class OutlineCase:
    """A random mix of computation on tensors, on their extents, and annotations."""

    def __init__(self, rng):
        self.rng, self.lines, self.unused = rng, [], {}
        self.builder = builder = rx.BlockBuilder()
        params = [rx.Var(name, R.Tensor(("?", "?"), "int32")) for name in "xyz"]
        self.pools = {TENSOR: [(f"%{p.name_hint}", p) for p in params], "index": []}
        self.pools |= {"tensor<2xindex>": [], SHAPE: []}
        with builder.function("main", params):
            for step in ["shape_of", "get_extent", "get_extent", "from_extents", "annotate"]:
                getattr(self, step)()
            steps = [self.shape_of, self.get_extent, self.arithmetic, self.from_extents]
            for step in rng.choices([*steps, self.annotate, self.annotate], k=12):
                step()
            # MLIR deletes what is unused, and rx leaves that to another pass.
            builder.emit_func_output([var for _, var in self.unused.values()])
        types = ", ".join(kind for kind, _ in self.unused.values())
        header = f"func.func @main(%x: {TENSOR}, %y: {TENSOR}, %z: {TENSOR}) -> ({types}) {{"
        self.text = "\n".join(
            [header, *self.lines, f"return {', '.join(self.unused)} : {types} }}"]
        )

    def pick(self, *kinds):
        kind = self.rng.choice(kinds)
        name, var = self.rng.choice(self.pools[kind])
        if self.rng.random() < 0.85:
            self.unused.pop(name, None)
        return name, var, kind

    def emit(self, text, kind, value):
        name, var = f"%v{len(self.lines)}", self.builder.emit(value)
        self.lines.append(f"{name} = {text}")
        self.pools[kind].append((name, var))
        self.unused[name] = kind, var
        return name, var

    def shape_of(self):
        name, var, _ = self.pick(TENSOR)
        kind = "tensor<2xindex>"
        self.emit(f"shape.shape_of {name} : {TENSOR} -> {kind}", kind, R.shape_of(var))

    def get_extent(self):
        (name, var, kind), axis = self.pick("tensor<2xindex>"), self.rng.randrange(2)
        index = f"%c{len(self.lines)}"
        self.lines.append(f"{index} = arith.constant {axis} : index")
        text = f"shape.get_extent {name}, {index} : {kind}, index -> index"
        self.emit(text, "index", R.get_extent(var, axis))

    def arithmetic(self):
        (a, left, _), (b, right, _) = self.pick("index"), self.pick("index")
        op, value = self.rng.choice([("addi", left + right), ("muli", left * right)])
        self.emit(f"arith.{op} {a}, {b} : index", "index", value)

    def from_extents(self):
        (a, left, _), (b, right, _) = self.pick("index"), self.pick("index")
        self.emit(f"shape.from_extents {a}, {b} : index, index", SHAPE, R.from_extents(left, right))

    def annotate(self):
        source, var, _ = self.pick(TENSOR)
        name, var = self.emit(f'"other.abs"({source}) : ({TENSOR}) -> {TENSOR}', TENSOR, R.abs(var))
        self.pools[TENSOR].pop()
        del self.unused[name]
        shape_name, shape, kind = self.pick(SHAPE, "tensor<2xindex>")
        self.lines.append(f"{name}p = shape.with_shape {name}, {shape_name} : {TENSOR}, {kind}")
        value = R.value_of(R.with_shape(var, shape))
        self.emit(f"shape.value_of {name}p : {TENSOR}", TENSOR, value)


def summary_of_mlir(text):
    """For each function: its operations, and how many arguments it takes besides constants."""
    found = {}
    for name, params, body in re.findall(r"@(\w+)\((.*?)\)[^{]*\{(.*?)\n\s*\}", text, re.DOTALL):
        constant_params = set(re.findall(r"get_extent %\w+, (%arg\d+)", body))
        operations = Counter(re.findall(rf"= \"?(?:\w+\.)?({SHARED_NAMES})", body))
        found[name] = operations, params.count("%arg") - len(constant_params)
    return found


def summary_of_rx(mod):
    return {
        name: (Counter(re.findall(rf"= R\.({SHARED_NAMES})", f.script())), len(f.params))
        for name, f in mod.by_name.items()
    }


def test_outlining_divides_programs_as_mlir_does():
    cases = [OutlineCase(random.Random(seed)) for seed in range(60)]
    outputs = mlir([case.text for case in cases], "--outline-shape-computation")
    for case, output in zip(cases, outputs, strict=True):
        outlined, _ = rx.transform.outline_shape_computation(case.builder.get())
        assert summary_of_rx(outlined) == summary_of_mlir(output), f"{case.text}\n{output}"
