"""Which thread touches which element, as SVG."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rx.ir import ArgumentError, IRModule, count
from rx.runtime import Grid, Touch, Watcher, watch_threads
from rx.storage import replacing
from rx.tir import Buffer, PrimFunc

__all__ = ["ThreadMap", "threads"]

_MOST_ROWS, _MOST_COLUMNS = 32, 64  # Of one panel.
_MOST_PANELS = 32
_MOST_NAMED = 6  # Threads in the tooltip of an element.
_WRAP = 32  # Elements in a row, for a buffer of one dimension.
_CELL, _MARGIN, _HEADING = 22, 8, 22  # Pixels.
_LETTER = 7  # The width of one in a heading, about.


def threads(kernel: PrimFunc | IRModule, *args: Any, block: int = 0) -> ThreadMap:
    """Draw which of a block's threads read and write each element of global and shared memory.

    An element shows its first thread, numbered along x, then y and z. A frame marks one that has
    several, and its tooltip names them. A kernel that races is drawn too. The arguments stay as
    they are, and without any it runs on zeros.

    block: The number of the block, likewise.
    """
    recorder = _Recorder(block)
    watch_threads(kernel, args, recorder)
    most = max((grid.block_count for grid in recorder.grids), default=0)
    if not 0 <= block < most:
        raise ArgumentError(
            f"there is no block {block}: the kernel launches {count(most, 'block')}"
        )
    return ThreadMap(recorder.panels)


class _Panel(NamedTuple):
    """The reads or the writes of one buffer in one launch."""

    title: str
    shape: tuple[int, ...]
    touches: dict[int, set[int]]  # The threads, by the element's offset.
    block_size: int

    def cells(self) -> dict[tuple[int, int], int]:
        """The offsets by row and column, from the corner of what is touched. Leading axes fold."""
        width = self.shape[-1] if len(self.shape) > 1 else _WRAP
        places = {divmod(offset, width): offset for offset in sorted(self.touches)}
        top, left = map(min, zip(*places, strict=True))
        return {(row - top, column - left): offset for (row, column), offset in places.items()}

    def element(self, offset: int) -> str:
        return str([int(i) for i in np.unravel_index(offset, self.shape or (1,))])


class _Recorder(Watcher):
    allows_races = True

    def __init__(self, block: int) -> None:
        self._block, self.grids = block, list[Grid]()
        self.panels: dict[tuple[int, Buffer, bool], _Panel] = {}

    def launched(self, grid: Grid, shared: Mapping[Buffer, tuple[int, ...]]) -> None:
        """Each touch tells the shape of its buffer, so `shared` adds nothing."""
        self.grids.append(grid)

    def touched(self, touch: Touch, scope: str) -> None:
        team, site = touch.team, touch.site
        if scope == "local" or not team.block[0] <= self._block <= team.block[-1]:
            return
        is_drawn = team.block == self._block
        own = touch._replace(mask=is_drawn if touch.mask is None else is_drawn & touch.mask)
        for pair in zip(
            own.running(own.offset).tolist(), own.running(team.thread).tolist(), strict=True
        ):
            if (key := (len(self.grids), site.node.buffer, site.is_write)) not in self.panels:
                launch = f"launch {len(self.grids)}, " * (len(self.grids) > 1)
                action = "writes" if site.is_write else "reads"
                title = f"{launch}block {self._block} {action} {site.node.buffer.name} ({scope})"
                self.panels[key] = _Panel(
                    title, touch.shape, defaultdict(set), team.grid.block_size
                )
            self.panels[key].touches[pair[0]].add(pair[1])


class ThreadMap:
    """A picture that a notebook displays."""

    def __init__(self, panels: Mapping[Any, _Panel]) -> None:
        self._panels = list(panels.values())

    def svg(self) -> str:
        """The picture as an `<svg>` element."""
        parts, width, height = list[str](), 0, _MARGIN
        for panel in self._panels[:_MOST_PANELS]:
            cells = panel.cells()
            shown = {
                at: n for at, n in cells.items() if at[0] < _MOST_ROWS and at[1] < _MOST_COLUMNS
            }
            ends = (panel.element(end(panel.touches)) for end in (min, max))
            heading = f"{panel.title}: {' to '.join(ends)}"
            if len(shown) < len(cells):
                heading += f", of which {len(shown)} of {len(cells)} elements are shown"
            rows, columns = (1 + max((at[n] for at in shown), default=0) for n in (0, 1))
            parts.append(_heading(heading, height))
            height += _HEADING
            for (row, column), offset in shown.items():
                parts += _cell(panel, offset, _MARGIN + column * _CELL, height + row * _CELL)
            height += rows * _CELL + _MARGIN
            width = max(width, columns * _CELL, len(heading) * _LETTER)
        if (hidden := len(self._panels) - _MOST_PANELS) > 0:
            parts.append(_heading(f"and {hidden} more", height))
            height += _HEADING
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width + 2 * _MARGIN}" '
            f'height="{height}" viewBox="0 0 {width + 2 * _MARGIN} {height}" font-size="9" '
            'font-family="sans-serif" text-anchor="middle">'
            f'<rect width="100%" height="100%" fill="white"/>{"".join(parts)}</svg>'
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .svg file."""
        if Path(path).suffix.lower() != ".svg":
            raise ArgumentError(f"cannot draw threads to {path}", "write a .svg file")
        with replacing(path) as draft:
            draft.write_bytes(self.svg().encode())

    def _repr_svg_(self) -> str:
        return self.svg()

    def __repr__(self) -> str:
        return "<rx.viz.ThreadMap>"


def _heading(text: str, top: int) -> str:
    style = 'font-size="13" text-anchor="start"'
    return f'<text x="{_MARGIN}" y="{top + _HEADING - 7}" {style}>{escape(text)}</text>'


def _cell(panel: _Panel, offset: int, x: int, y: int) -> Iterator[str]:
    first, *others = sorted(panel.touches[offset])
    named = ", ".join(map(str, [first, *others][:_MOST_NAMED]))
    named += f" and {len(others) + 1 - _MOST_NAMED} more" * (len(others) >= _MOST_NAMED)
    # Neighbouring threads get neighbouring hues, so that a coalesced access is a smooth band.
    paint = f'fill="hsl({300 * first // panel.block_size},80%,78%)"' + ' stroke="#333"' * bool(
        others
    )
    yield f"<g><title>{panel.element(offset)}: thread{'s' * bool(others)} {named}</title>"
    yield f'<rect x="{x + 1}" y="{y + 1}" width="{_CELL - 2}" height="{_CELL - 2}" {paint}/>'
    yield f'<text x="{x + _CELL // 2}" y="{y + _CELL // 2 + 3}">{first}</text></g>'
