"""Which iterations may touch the same element. Each answer is a proof, so "no" may mean "unsure".

The proofs go by what statements load and store, not by what blocks declare.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from rx.arith import (
    Atom,
    Dim,
    all_of,
    as_atom,
    atoms,
    dims_equal,
    is_unknown,
    negate,
    normal_form,
    replace,
    terms_of,
    variables_in,
)
from rx.tir._buffer import Buffer, IterVar
from rx.tir._inspect import as_accumulation, axis_values, has_effects, is_stable, mentions
from rx.tir._stmt import For, SBlockRealize, stmt_list
from rx.tir.analysis._accesses import Access, Kernel
from rx.tir.analysis._paths import is_within
from rx.tir.analysis._sweep import Interval, Sweep, facts_of, new_atom


def owns(accesses: Sequence[Access], depth: int, fixed: int) -> bool:
    """Whether an element tells the iteration of the loop at `depth` in which these touch it.

    The `fixed` outermost loops stand still. The first access must be a write.
    """
    write = accesses[0]
    counter, extent = write.place.loops[depth]
    if extent == 1:
        return True
    if all(counter not in atoms(index) for index in write.indices):
        return False
    if any(_is_offset(counter, write, fixed, indices) for indices in _by_axis(accesses)):
        return True
    # A loop that was split off a fused one makes sense only together with those outside it.
    counters = [counter] * len(accesses)
    return any(_has_owner(accesses, counters, still) for still in range(fixed, -1, -1))


def keeps_apart(accesses: Sequence[Access], depth: int, fixed: int) -> bool:
    """As `owns`, or else whether only the loop's first iteration makes the accesses."""
    is_first = -accesses[0].place.loops[depth].counter.poly
    return all(is_first in a.place.guards for a in accesses) or owns(accesses, depth, fixed)


def have_one_owner(write: Access, counter: Atom, other: Access, twin: Atom) -> bool:
    """Whether two loops are in the same iteration when a write and another access meet."""
    depths = range(write.place.shared_depth(other.place), -1, -1)
    return any(_has_owner([write, other], [counter, twin], still) for still in depths)


def _by_axis(accesses: Sequence[Access]) -> Iterable[set[Dim]]:
    return map(set, zip(*(access.indices for access in accesses), strict=True))


def _is_offset(counter: Atom, write: Access, fixed: int, indices: set[Dim]) -> bool:
    """The usual case, seen quickly: one index is the counter, plus what stands still."""
    rest = indices.pop() - counter.poly
    moving = {loop.counter for loop in write.place.loops[fixed:]} | {counter}
    return not indices and not is_unknown(rest) and moving.isdisjoint(atoms(rest))


def _has_owner(accesses: Sequence[Access], counters: Sequence[Atom], depth: int) -> bool:
    sweep = accesses[0].sweep(depth)
    element = [new_atom() for _ in sweep.values]
    owner = replace(
        replace(counters[0].poly, sweep.counters), sweep.solve([atom.poly for atom in element])
    )
    if sweep.digits_in(owner) or is_unknown(owner):
        return False
    for access, counter in zip(accesses[1:], counters[1:], strict=True):
        other = access.sweep(depth)
        claimed = replace(owner, dict(zip(element, other.values, strict=True)))
        if is_unknown(claimed) or not _equal(other, claimed, replace(counter.poly, other.counters)):
            return False
    return True


def _equal(sweep: Sweep, a: Dim, b: Dim) -> bool:
    if a == b:
        return True
    facts = sweep.facts()
    return facts.proves_equal(facts.simplify(a), facts.simplify(b))


def covers(write: Access, read: Access, depth: int | None = None) -> bool:
    """Whether all that `read` touches is written in the same iteration of `depth` outer loops.

    By default those are all the loops that are around both.
    """
    depth = write.place.shared_depth(read.place) if depth is None else depth
    return not write.place.reduces_in(depth) and _contains(write, read, depth)


def covers_together(write: Access, read: Access, threads: Collection[Atom]) -> bool:
    """As `covers`, where the iterations of some loops around both fill the buffer together."""
    depth = write.place.shared_depth(read.place) - len(threads)
    return covers(write.with_innermost(threads), read.with_innermost(threads), depth)


def initialises(kernel: Kernel, realize: SBlockRealize, write: Access, access: Access) -> bool:
    """Whether a store in a block's `init` starts all that an access inside the block touches."""
    place = kernel.place(realize)
    return (
        realize.block.init is not None
        and is_within(write.place.path, realize.block.init)
        and is_within(access.place.path, realize.block.body)
        and all(place.reducing.isdisjoint(atoms(index)) for index in write.indices)
        and reduces_in_full(kernel, realize)
        and _contains(write, access, len(place.loops))
    )


def _contains(write: Access, read: Access, depth: int) -> bool:
    if not write.place.is_certain:
        return False
    if write.place.loops == read.place.loops[:depth] and write.indices == read.indices:
        return set(write.place.guards) <= set(read.place.guards)
    written, sweep = write.sweep(depth), read.sweep(depth)
    point = [new_atom().poly for _ in sweep.values]
    limits = written.box(point)
    if limits is None:
        return False
    if not write.is_init:  # An `init` runs even if its reduction is empty.
        limits += (extent - 1 for extent in written.unused())
    facts = sweep.facts()
    for x, value, size in zip(point, sweep.values, read.buffer.shape, strict=True):
        low, high = sweep.hull(value) or (0, normal_form(size) - 1)
        facts.assume(all_of([x >= 0, x < normal_form(size), x >= low, x <= high]))
    facts.assume(all_of(limit >= 0 for limit in sweep.box(point) or ()))
    # Where the read's guards bind other loops too, only its very indices show what they imply.
    indices: Any = dict(zip(map(as_atom, point), sweep.values, strict=True))
    open_ones = (replace(limit, indices) for limit in limits if not facts.proves(limit >= 0))
    return all(not is_unknown(limit) and sweep.facts().proves(limit >= 0) for limit in open_ones)


def is_private(kernel: Kernel, buffer: Buffer, loop: For) -> bool:
    """Whether each iteration of a loop could have a temporary all to itself."""
    if buffer not in kernel.declarations:
        return False
    if is_within(kernel.declarations[buffer].path, loop):
        return True
    writes, reads = kernel.writes(buffer), kernel.reads(buffer)
    depth = len(kernel.place(loop).loops) + 1
    if any(
        not is_within(access.place.path, loop.body) or not access.is_direct
        for access in (*writes, *reads)
    ) or any(write.place.reduces_in(depth) for write in writes):
        return False
    return is_written_first(kernel, buffer)


def is_written_first(kernel: Kernel, buffer: Buffer) -> bool:
    """Whether each read of a temporary finds an element that was written."""
    writes = kernel.writes(buffer)
    return all(write.is_direct for write in writes) and all(
        any(write.order < read.order and covers(write, read) for write in writes)
        for read in kernel.reads(buffer)
    )


def conflicts(kernel: Kernel, loop: For, fixed: int) -> dict[Buffer, list[Access]]:
    """For each buffer written in a loop, the accesses that may meet a write, which comes first."""
    accesses = sorted(kernel.within(loop), key=lambda access: not access.is_write)
    found: dict[Buffer, list[Access]] = {}
    for access in accesses:
        writes = [other for other in found.get(access.buffer, ()) if other.is_write]
        if access.is_write or not all(_are_apart(kernel, access, w, fixed) for w in writes):
            found.setdefault(access.buffer, []).append(access)
    return {buffer: some for buffer, some in found.items() if not _is_table(kernel, buffer)}


def _is_table(kernel: Kernel, buffer: Buffer) -> bool:
    """Whether the one block that uses a buffer first stores the same constants in it each time."""
    writes, reads = kernel.writes(buffer), kernel.reads(buffer)
    return (
        len({write.indices for write in writes}) == len(writes)
        and all(read.block is writes[0].block and not read.is_init for read in reads)
        and all(
            write.is_init
            and write.block is writes[0].block
            and not any(a.iter_type == IterVar.CommReduce for a in write.block.block.iter_vars)
            and write.is_constant
            and write.node in stmt_list(write.block.block.init)
            for write in writes
        )
    )


def _are_apart(kernel: Kernel, a: Access, b: Access, fixed: int) -> bool:
    """Whether some index that stands still with the `fixed` outermost loops differs."""
    moving = {loop.counter for access in (a, b) for loop in access.place.loops[fixed:]}
    return any(
        x != y
        and moving.isdisjoint(atoms(x) | atoms(y))
        and facts_of(a.place.loops[:fixed], kernel.sizes).proves(negate(dims_equal(x, y)))
        for x, y in zip(a.indices, b.indices, strict=True)
    )


def carried_buffer(
    kernel: Kernel, loop: For, fixed: int, but: Collection[Buffer] = ()
) -> Buffer | None:
    """A buffer through which iterations of a loop may depend on each other."""
    depth = len(kernel.place(loop).loops)
    for buffer, accesses in conflicts(kernel, loop, fixed).items():
        if buffer in but:
            continue
        is_outside = any(len(access.place.loops) <= depth for access in accesses)  # In its bounds.
        if is_outside or not (owns(accesses, depth, fixed) or is_private(kernel, buffer, loop)):
            return buffer
    return None


def is_independent(kernel: Kernel, loop: For) -> bool:
    """Whether the iterations of a loop may run at once, with the temporaries as they are."""
    depth = len(kernel.place(loop).loops)
    return (
        is_stable(loop.min, loop.extent)
        and not has_effects(loop)
        and all(
            (buffer in kernel.declarations and is_within(kernel.declarations[buffer].path, loop))
            or owns(accesses, depth, depth)
            for buffer, accesses in conflicts(kernel, loop, depth).items()
        )
    )


def is_sum_over(kernel: Kernel, loop: For) -> bool:
    """Whether all that a loop does is to add its terms, or the like, into one element."""
    body = loop.body.block.body if isinstance(loop.body, SBlockRealize) else loop.body
    update = as_accumulation(body)
    if update is None or has_effects(loop) or not is_stable(loop.min, loop.extent):
        return False
    values = axis_values(loop.body) if isinstance(loop.body, SBlockRealize) else {}
    used = (var for index in update.store.indices for var in variables_in(index))
    if mentions(loop.loop_var, *(values.get(var, var) for var in used)):  # Even as in `i - i`.
        return False
    indices = [i for access in kernel.within(loop) if access.is_write for i in access.indices]
    return not any(is_unknown(index) or loop.loop_var._atom in atoms(index) for index in indices)


def domain_of(kernel: Kernel, axes: Iterable[IterVar]) -> list[Interval]:
    starts = [(kernel.dimension(axis.dom.min), kernel.dimension(axis.dom.extent)) for axis in axes]
    return [(start, start + extent - 1) for start, extent in starts]


def reduces_in_full(kernel: Kernel, realize: SBlockRealize) -> bool:
    """Whether the reduction axes have loops of their own, which take each value once."""
    sweep, domain = _reduction_of(kernel, realize, is_guarded=True)
    return sweep is not None and not sweep.guards and sweep.reaches(domain)


def starts_once(kernel: Kernel, realize: SBlockRealize) -> bool:
    """Whether the reduction axes have loops of their own, and start just in their first step."""
    for is_guarded in (True, False):
        sweep, domain = _reduction_of(kernel, realize, is_guarded)
        if sweep is None:
            return False
        digits = {(digit,) for digit in sweep.extents}
        steps = (value - low for value, (low, _) in zip(sweep.values, domain, strict=True))
        terms = [term for step in steps for term in terms_of(step).items()]
        if {monomial for monomial, _ in terms} == digits and all(k > 0 for _, k in terms):
            return True
    return False


def _reduction_of(
    kernel: Kernel, realize: SBlockRealize, is_guarded: bool
) -> tuple[Sweep | None, list[Interval]]:
    """The values and the domain of the reduction axes, if their loops drive no other axis."""
    place = kernel.place(realize)
    reduced = [axis for axis in realize.block.iter_vars if axis.iter_type == IterVar.CommReduce]
    others = [axis.var for axis in realize.block.iter_vars if axis.iter_type != IterVar.CommReduce]
    if not place.is_certain or any(place.reducing & atoms(kernel.dimension(v)) for v in others):
        return None, []
    sweep = Sweep(
        [loop for loop in place.loops if loop.counter not in place.reducing],
        [loop for loop in place.loops if loop.counter in place.reducing],
        [kernel.dimension(axis.var) for axis in reduced],
        [guard for guard in place.guards if is_guarded and place.reducing & atoms(guard)],
        kernel.sizes,
    )
    return sweep, domain_of(kernel, reduced)
