"""The PyTorch importer against PyTorch, on the samples of PyTorch's own operator database.

    python tests/support/opinfo.py results.jsonl [--dtypes float32 uint8] [--only add sub]

Each operator adds a line to the file, and a later run goes on where the last one stopped. `--only`
runs operators again. The samples of one operator are exported together, since an export has a
high fixed cost, and are then imported one by one.
"""

import argparse
import gc
import json
import math
import random
import warnings
from collections import Counter
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, UnaryUfuncInfo
from torch.utils import _pytree as pytree

import rx
from rx.frontend.torch._decompose import prepared
from rx.frontend.torch._interface import Interface
from rx.frontend.torch._program import Main
from rx.frontend.torch._registry import ASSERTIONS, operator_name

DTYPES = "float32", "float16", "int64"
MOST_SAMPLES = 8
MOST_ELEMENTS = 20_000
OPERATORS = {
    info.full_name: info
    for info in op_db
    # These promise no values, or run only on a GPU.
    if not any(word in info.name for word in ("empty", "jiterator", "resize_"))
}
# Which of several equal elements these point to is not specified, so they get no equal ones.
_POINTING = {"argsort", "kthvalue", "median", "mode", "nanmedian", "sort", "topk"}
# Which results of a Fourier transform a NaN or an infinity reaches depends on the algorithm.
_FOURIER = "fft.", "stft"
# The input of these gives sizes or exponents, so an extreme one has no result that fits.
_COUNTING = {"bincount", "logspace", "nn.functional.one_hot"}
# PyTorch computes this as `(1 + erf) / 2`, so its small results have few digits.
_CANCELLING = {"special.ndtr"}
_ULPS = {torch.float16: 2, torch.bfloat16: 2, torch.float32: 16, torch.float64: 64}


@dataclass
class Sample:
    info: object
    dtype: torch.dtype
    leaves: list
    spec: object

    @classmethod
    def of(cls, info, dtype, args, kwargs):
        return cls(info, dtype, *pytree.tree_flatten((tuple(args), dict(kwargs))))

    @property
    def tensors(self):
        return [leaf for leaf in self.leaves if torch.is_tensor(leaf)]

    @property
    def is_elementwise(self):
        return isinstance(self.info, (UnaryUfuncInfo, BinaryUfuncInfo))

    def __call__(self, tensors):
        given = iter(tensors)
        leaves = [next(given) if torch.is_tensor(leaf) else leaf for leaf in self.leaves]
        args, kwargs = pytree.tree_unflatten(leaves, self.spec)
        results = pytree.tree_leaves(self.info.op(*args, **kwargs))
        return [
            torch.view_as_real(x.resolve_conj()) if x.is_complex() else x
            for x in results
            if torch.is_tensor(x)
        ]

    def __str__(self):
        leaves = [f"T{list(x.shape)}" if torch.is_tensor(x) else x for x in self.leaves]
        return f"{self.dtype} {pytree.tree_unflatten(leaves, self.spec)}"


# Samples


def edge_values(dtype):
    if dtype == torch.bool:
        return torch.tensor([False, True])
    if not dtype.is_floating_point:
        low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
        values = [high, low + 1, 2**53 + 1, 0, 1, -1, 2, 3, -7, 63, 64, high - 1, low, 2**24 + 1]
        return torch.tensor([n for n in dict.fromkeys(values) if low <= n <= high], dtype=dtype)
    info = torch.finfo(dtype)
    sizes = [math.inf, info.max, info.max**0.5 * 2, info.tiny, info.tiny**0.5 / 2, info.eps / 4]
    sizes += [0.0, 0.5, 1, 1 - info.eps, 1.5, 2.5, 4, 9, 30, 100, 1000, 8192]
    return torch.tensor([math.nan, *sizes, *(-size for size in sizes)], dtype=dtype)


def _edge_samples(info, dtype, first):
    """Every edge value, or pair of them, and Python numbers that a narrow dtype cannot hold."""
    values = edge_values(dtype)
    if isinstance(info, UnaryUfuncInfo):
        yield (values, *first.args), first.kwargs
    elif isinstance(info, BinaryUfuncInfo) and "polynomial" not in info.name:  # It counts to n.
        # The least integer divided by -1 stops the process, and a zero would fail all pairs.
        is_dividing = any(word in info.name for word in ("div", "mod", "remainder"))
        safe = values[(values != 0) & (values != -1)]
        if info.name in ("gcd", "lcm"):  # Euclid's algorithm comes to that division.
            values = safe = safe[safe != torch.iinfo(dtype).min]
        right = safe if is_dividing and not dtype.is_floating_point else values
        yield (values[:, None].clone(), right), first.kwargs
        for number in (100_000, 2.0**-30, 0.5, -3, torch.tensor(1e5)):
            yield (values, number), first.kwargs


def _without_ties(x):
    return (torch.randperm(x.numel()) - x.numel() // 2).reshape(x.shape).to(x.dtype)


def samples_of(info, dtype):
    if dtype not in info.supported_dtypes("cpu"):
        return []
    torch.manual_seed(0)
    given = list(islice(info.sample_inputs("cpu", dtype), 300))
    if info.name in _POINTING:
        for each in given:
            each.input = _without_ties(each.input)
    found = [Sample.of(info, dtype, (each.input, *each.args), each.kwargs) for each in given]
    found = [
        sample
        for sample in found
        if all(x.layout == torch.strided and x.numel() <= MOST_ELEMENTS for x in sample.tensors)
    ]
    random.Random(f"{info.full_name} {dtype}").shuffle(found)
    empty = [
        sample for sample in found[MOST_SAMPLES:] if any(not x.numel() for x in sample.tensors)
    ]
    edges = _edge_samples(info, dtype, given[0]) if given else ()
    chosen = found[:MOST_SAMPLES] + empty[:1] + [Sample.of(info, dtype, *edge) for edge in edges]
    for sample in chosen:  # rx's tensors have no strides, and no two are the same object.
        sample.leaves = [_fresh(x) if torch.is_tensor(x) else x for x in sample.leaves]
    return [sample for sample in chosen if _attempt(sample, sample.tensors)]


def _fresh(x):
    return x.detach().clone(memory_format=torch.contiguous_format)


def _attempt(sample, tensors):
    """PyTorch's results, or None if it rejects the operands."""
    try:
        return sample([x.clone() for x in tensors])
    except Exception:
        return None


def fillings(sample):
    """The sample's own values, and then its first tensor at the edges of the dtype."""
    yield "sample", sample.tensors
    # The first operand of `searchsorted` must stay sorted.
    first = next(iter(sample.tensors[sample.info.name == "searchsorted" :]), None)
    if first is None or first.dtype != sample.dtype or not first.numel():
        return
    if sample.is_elementwise or sample.info.name in _COUNTING or first.dtype == torch.bool:
        return

    def operands(changed):
        return [changed if x is first else x for x in sample.tensors]

    def with_some(values):
        changed, values = first.clone(), values[: (first.numel() + 1) // 2]
        places = random.Random(0).sample(range(first.numel()), len(values))
        changed.view(-1)[places] = torch.tensor(values, dtype=first.dtype)
        return operands(changed)

    if not first.is_floating_point():
        yield "extremes", with_some(edge_values(first.dtype)[:3].tolist())
        return
    if not sample.info.name.startswith(_FOURIER):
        yield "nan", with_some([math.nan])
        yield "infinities", with_some([-math.inf, math.inf])
    # The squares of these overflow or vanish in float16.
    factor = 2.0 ** (7 if first.dtype == torch.float16 else 40)
    yield "huge", operands(first * factor)
    yield "tiny", operands(first / factor / 32)


# Judging


def _is_rounding(sample, got, expected, exact):
    """Whether each element is PyTorch's, or what it gives in float64, but for rounding."""
    info = torch.finfo(expected.dtype)
    references = [expected.double(), exact.to(expected.dtype).double()]
    slack = info.tiny if info.bits > 16 else info.tiny * info.eps
    if not sample.is_elementwise or sample.info.name in _CANCELLING:
        # Terms may cancel, so an error is relative to the largest result. PyTorch's own shows how
        # much the operator magnifies rounding.
        largest, own = (
            float(x.nan_to_num(0, 0, 0).abs().max())
            for x in (references[0], references[0] - references[1])
        )
        slack += _ULPS[expected.dtype] * info.eps * largest + 2 * own
    options = {"rtol": _ULPS[expected.dtype] * info.eps, "atol": slack, "equal_nan": True}
    return torch.stack([torch.isclose(got.double(), x, **options) for x in references]).any(0)


def _limits(sample, tensors, index, dtype):
    """The results when huge numbers stand for those that are not finite, or NaN where it matters.

    PyTorch has NaNs that the operator's meaning lacks: from a weight of 0 in an interpolation, or
    from an infinity in a running mean.
    """
    results = []
    for nan in (-1e150, 1e150):
        finite = [
            x.double().nan_to_num(nan, 1e150, -1e150) if x.is_floating_point() else x
            for x in tensors
        ]
        if (found := _attempt(sample, finite)) is None:
            return torch.tensor(math.nan)
        results.append(found[index].to(dtype))
    return torch.where(results[0] == results[1], results[0], math.nan)


def difference(sample, tensors, results, expected, is_random):
    exact = None
    for index, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        if (result.shape, f"torch.{result.dtype}") != (wanted.shape, str(wanted.dtype)):
            return (
                f"result {index} is {result.dtype}{result.shape}, not {wanted.dtype}{wanted.shape}"
            )
        got = torch.tensor(np.array(result, "float64" if wanted.is_floating_point() else None))
        is_right = (got == wanted) | (got.isnan() & wanted.isnan())
        if is_random or is_right.all():
            continue
        wide = [x.double() if x.is_floating_point() else x for x in tensors]
        with sdpa_kernel(SDPBackend.MATH):  # The fused kernel turns a row of NaNs into zeros.
            exact = exact or _attempt(sample, wide) or expected
        if wanted.is_floating_point():
            is_right = _is_rounding(sample, got, wanted, exact[index])
            if not sample.is_elementwise and not is_right.all():
                mended = torch.where(
                    wanted.isnan(), _limits(sample, tensors, index, wanted.dtype), wanted
                )
                is_right |= _is_rounding(sample, got, mended, mended)
        if not is_right.all():
            places = (~is_right).flatten().nonzero().flatten()[:3]
            parts = [("got", got), ("expected", wanted), ("in float64", exact[index])]
            if sample.is_elementwise:
                parts += [("from", x.expand(wanted.shape)) for x in tensors]
            shown = ", ".join(f"{name} {x.flatten()[places].tolist()}" for name, x in parts)
            return f"result {index} has {int((~is_right).sum())} of {got.numel()} off: {shown}"
    return None


# Running


class _Together(torch.nn.Module):
    def __init__(self, samples):
        super().__init__()
        self.samples = samples

    def forward(self, operands):
        return [sample(tensors) for sample, tensors in zip(self.samples, operands, strict=True)]


def _ancestors(nodes):
    found, waiting = set(), list(nodes)
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += node.all_input_nodes
    return found


def _parts(program, source, samples):
    """Stand-ins for the programs that each sample would give alone."""
    *nodes, output = program.graph.nodes
    signature = program.graph_signature
    placeholders = list(zip(nodes, signature.input_specs, strict=False))
    inputs = (pair for pair in placeholders if pair[1].kind.name == "USER_INPUT")
    weights = [pair for pair in placeholders if pair[1].kind.name != "USER_INPUT"]
    pairs = zip(output.args[0], signature.output_specs, strict=True)
    outputs = (pair for pair in pairs if pair[1].kind.name == "USER_OUTPUT")
    calls = nodes[len(placeholders) :]
    assertions = [n for n in calls if n.op != "get_attr" and operator_name(n.target) in ASSERTIONS]
    for sample, out_spec in zip(samples, source.call_spec.out_spec.children(), strict=True):
        given = dict(islice(inputs, len(sample.tensors)))
        results = list(islice(outputs, out_spec.num_leaves))
        checks = [node for node in assertions if _ancestors([node]) & given.keys()]
        needed = _ancestors([*checks, *(node for node, _ in results)])
        given |= weights
        last = _Output(args=([node for node, _ in results],))
        graph = SimpleNamespace(nodes=[*given, *(n for n in calls if n in needed), last])
        paths = [(index,) for index in range(len(sample.tensors))]
        attributes = dict(program.graph_module.named_children(), graph=graph)
        attributes["meta"] = {Interface: Interface(paths, [], [])}
        yield SimpleNamespace(
            graph=graph,
            graph_module=SimpleNamespace(**attributes),
            graph_signature=SimpleNamespace(
                input_specs=list(given.values()), output_specs=[spec for _, spec in results]
            ),
            constants=program.constants,
            state_dict={},
            range_constraints={},
        )


@dataclass(eq=False)
class _Output:
    args: tuple
    op: str = "output"


def _imported(samples):
    """Each sample's module or rx's refusal, or None if PyTorch cannot export it."""
    try:
        operands = [[x.clone() for x in sample.tensors] for sample in samples]
        source = torch.export.export(_Together(samples), (operands,))
        program = prepared(source, {}, may_decompose=True)
    except Exception as error:
        if len(samples) == 1:
            return [error if isinstance(error, rx.Error) else None]
        half = len(samples) // 2
        return _imported(samples[:half]) + _imported(samples[half:])
    modules = []
    for part in _parts(program, source, samples):
        try:
            modules.append(Main(part, part, {}, False, True).module(False, False, ""))
        except Exception as error:
            modules.append(error)
    return modules


def _array(x):
    if x.dtype == torch.bfloat16:
        return x.float().numpy().astype(rx.DataType("bfloat16").numpy)
    return x.numpy()


def _failure(error):
    if isinstance(error, rx.Error):
        return "refused", " ".join(str(error).split())[:200]
    return "wrong", f"crashed with {error!r}"[:300]


def _verdict(sample, module, tensors, expected):
    try:
        results = rx.run(module, *map(_array, tensors))
    except Exception as error:
        return _failure(error)
    is_random = not module["main"].is_pure
    if problem := difference(sample, tensors, results, expected, is_random):
        return "wrong", problem
    return "random" if is_random else "right", None


def sweep(name, dtypes=DTYPES):
    """The counts of one operator's verdicts, by dtype, and what was wrong or refused."""
    counts, wrong, refused = Counter(), [], Counter()
    # PyTorch lists all its operators twice for each decomposition, which is most of its cost.
    listing = mock.patch("torch._export.utils._materialize_cpp_cia_ops", _listed_once)
    with warnings.catch_warnings(), listing:
        warnings.simplefilter("ignore")
        samples = [
            s for dtype in dtypes for s in samples_of(OPERATORS[name], getattr(torch, dtype))
        ]
        for sample, module in zip(samples, _imported(samples) if samples else (), strict=True):
            for filling, tensors in fillings(sample):
                if module is None:
                    verdict, why = "unexported", None
                elif isinstance(module, Exception):  # And LAPACK may crash on a NaN.
                    verdict, why = _failure(module)
                elif expected := _attempt(sample, tensors):
                    verdict, why = _verdict(sample, module, tensors, expected)
                else:
                    continue
                counts[f"{str(sample.dtype).removeprefix('torch.')} {verdict}"] += 1
                if verdict == "wrong":
                    wrong.append(f"{name} {sample} [{filling}]: {why}")
                elif why:
                    refused[why] += 1
    return {"name": name, "counts": counts, "wrong": wrong, "refused": refused}


_listed_once = cache(torch._export.utils._materialize_cpp_cia_ops)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("results", type=Path)
    parser.add_argument("--dtypes", nargs="+", default=DTYPES)
    parser.add_argument("--only", nargs="+", choices=OPERATORS, metavar="OPERATOR")
    options = parser.parse_args()
    options.results.touch()
    done = {r["name"]: r for r in map(json.loads, options.results.read_text().splitlines())}
    gc.freeze()
    for name in options.only or [name for name in OPERATORS if name not in done]:
        print(name, flush=True)
        done[name] = sweep(name, options.dtypes)
        with options.results.open("a") as file:
            print(json.dumps(done[name]), file=file)
    for result in done.values():
        print(*result["wrong"], sep="\n", end="\n" * bool(result["wrong"]))
    totals = sum((Counter(result["counts"]) for result in done.values()), Counter())
    print(f"{len(done)} operators:", dict(sorted(totals.items())))
    return any(result["wrong"] for result in done.values())


if __name__ == "__main__":
    raise SystemExit(main())
