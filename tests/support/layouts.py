"""Random steps on tiles, layouts and padding, and an intrinsic for them to match."""

from support.kernels import kernel

from rx.tir import ScheduleError, TensorIntrin

_PRODUCT = "for {} in T.grid({}):\n    C[i, j] = C[i, j] + A[i, k] * B[k, j]"
_BUFFERS = {"A": "int32[n, p]", "B": "int32[p, m]", "C": "int32[n, m]"}
TensorIntrin.register(
    "product",
    kernel(_PRODUCT.format("i, j, k", "n, m, p"), **_BUFFERS),
    kernel(_PRODUCT.format("k, j, i", "p, m, n"), **_BUFFERS),
)


def random_map(random):
    """It permutes, splits, fuses, shifts, or loses an axis."""
    seed, size = random.random(), random.randint(1, 4)
    change = random.choice(
        [
            lambda i, rest: [i, *rest],
            lambda i, rest: [i // size, *rest, i % size],
            lambda i, rest: [i % size, i // size, *rest],
            lambda i, rest: [sum(rest[:1]) * size * 2 + i, *rest[1:]],
            lambda i, rest: [i + size, *rest],
            lambda i, rest: [i // size, *rest],
        ]
    )

    def index_map(*indices):
        first, *rest = type(random)(seed).sample(indices, len(indices)) or [0]
        return change(first, rest)

    return index_map


def layout_steps(sch, random, block, other, loop, scope):
    """Steps on a block and one of its loops, which may or may not be legal."""
    node = sch.get(block)
    side, regions = random.choice([("read", node.reads), ("write", node.writes)])
    position = random.randrange(len(regions) or 1)

    def transform_temporary():
        if regions and regions[position].buffer in sch.mod["main"].buffer_map.values():
            raise ScheduleError("the arguments would need the new layout too")
        pad_value = random.choice([None, 9, 9, lambda *i: sum(i)])
        sch.transform_layout(block, (side, position), random_map(random), pad_value)

    def blockize():
        if random.random() < 0.5:
            return sch.blockize(loop, random.random() < 0.5)
        return sch.blockize([block, *sch.get_consumers(block)[:1]] if position else [block, other])

    def cached(step):
        return lambda: step(block, position, scope, random_map(random))

    return {
        "Blockize": blockize,
        "Tensorize": lambda: sch.tensorize(random.choice([block, loop]), "product"),
        "TransformLayout": transform_temporary,
        "TransformBlockLayout": lambda: sch.transform_block_layout(block, random_map(random)),
        "SetAxisSeparator": lambda: sch.set_axis_separator(block, (side, position), [1]),
        "ReIndex": lambda: sch.reindex(block, (side, position)),
        "ReindexCacheRead": cached(sch.reindex_cache_read),
        "ReindexCacheWrite": cached(sch.reindex_cache_write),
        "ReadAt": lambda: sch.read_at(loop, block, position, scope),
        "WriteAt": lambda: sch.write_at(loop, block, position, scope),
        "CacheInplace": lambda: sch.cache_inplace(block, position, scope),
        "CacheIndex": lambda: sch.cache_index(block, scope),
        "RollingBuffer": lambda: sch.rolling_buffer(block, 0),
        "UnsafeSetDType": lambda: sch.unsafe_set_dtype(block, 0, "int64"),  # Which loses nothing.
        "UnsafeHideBufferAccess": lambda: sch.unsafe_hide_buffer_access(block, side, [position]),
        "AnnotateBufferAccess": lambda: sch.annotate_buffer_access(
            block, 0, "write", lambda *axes: [(0, 1)] * len(node.writes[0].region)
        ),
        "PadEinsum": lambda: sch.pad_einsum(block, [random.randint(1, 4) for _ in node.iter_vars]),
        "DecomposePadding": lambda: sch.decompose_padding(block, loop),
    }
