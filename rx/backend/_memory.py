"""Loads and stores of scalars and vectors."""

from __future__ import annotations

from typing import NamedTuple

from rx.backend._arithmetic import Arithmetic, memory_type
from rx.ir import DataType


class Piece(NamedTuple):
    """Neighbouring elements at an address, and the place of each lane among them."""

    address: str
    places: dict[int, int]

    @property
    def length(self) -> int:
        return max(self.places.values()) + 1


class Memory(Arithmetic):
    """A `mask` says which lanes are running. Without one, all are."""

    _tag = ""

    def touch(self, region: int) -> None:
        """Say which memory the next accesses are to. LLVM then knows that no other overlaps it."""
        kind = f'!{{!"region {region}", !{{!"rx"}}, i64 0}}'
        self._tag = f", !tbaa !{{{kind}, {kind}, i64 0}}"

    def load(self, dtype: DataType, address: str, mask: str | None = None) -> str:
        """As many neighbours as there are lanes, as they lie in memory."""
        kind, align = memory_type(dtype), dtype.itemsize
        if mask is None:
            return self.value(f"load {self.type(kind)}, ptr {address}, align {align}{self._tag}")
        return self._masked("load", kind, ("ptr", address), align, mask)

    def store(self, dtype: DataType, address: str, value: str, mask: str | None = None) -> None:
        kind, align = memory_type(dtype), dtype.itemsize
        if mask is None:
            self.do(f"store {self.typed(kind, value)}, ptr {address}, align {align}{self._tag}")
        else:
            self._masked("store", kind, ("ptr", address), align, mask, value)

    def gather(self, dtype: DataType, start: str, offsets: str, mask: str | None) -> str:
        kind = memory_type(dtype)
        return self._masked(
            "gather", kind, self._pointers(kind, start, offsets), dtype.itemsize, mask
        )

    def scatter(
        self, dtype: DataType, start: str, offsets: str, value: str, mask: str | None
    ) -> None:
        kind = memory_type(dtype)
        pointers = self._pointers(kind, start, offsets)
        self._masked("scatter", kind, pointers, dtype.itemsize, mask, value)

    def load_pieces(self, dtype: DataType, pieces: list[Piece]) -> str:
        kind, lanes, result = memory_type(dtype), range(self.lanes), "zeroinitializer"
        for piece in pieces:
            with self.across(piece.length):
                part = self.load(dtype, piece.address)
                if piece.length > 1:
                    part = self.shuffle(kind, [piece.places.get(n, 0) for n in lanes], part)
            if piece.length == 1 and len(piece.places) == 1:
                result = self.with_lane(kind, result, min(piece.places), part)
                continue
            part = self.splat(kind, part) if piece.length == 1 else part
            picks = [n + self.lanes * (n not in piece.places) for n in lanes]
            result = part if len(pieces) == 1 else self.shuffle(kind, picks, part, result)
        return result

    def store_pieces(self, dtype: DataType, pieces: list[Piece], value: str) -> None:
        """Each piece has a lane for every place. Several share one only in an empty buffer."""
        kind = memory_type(dtype)
        owners = ({place: lane for lane, place in piece.places.items()} for piece in pieces)
        orders = [[lanes[place] for place in sorted(lanes)] for lanes in owners]
        columns = [list(range(first, self.lanes, len(pieces))) for first in range(len(pieces))]
        if (
            2 < len(pieces) < self.lanes
            and self.lanes <= len(pieces) ** 2
            and len(pieces) % 2 == 0
            and sorted(orders) == columns
        ):
            transposed = self._transposed(kind, value, len(pieces))
            parts = [transposed[order[0]] for order in orders]
        else:
            parts = [
                self.shuffle(kind, order, value) if order[1:] else self.lane(kind, value, *order)
                for order in orders
            ]
        for piece, part in zip(pieces, parts, strict=True):
            with self.across(piece.length):
                self.store(dtype, piece.address, part)

    def _transposed(self, kind: str, value: str, width: int) -> list[str]:
        """The columns of a vector that holds rows, by zipping halves, as processors can."""
        height = self.lanes // width
        rows = [self.shuffle(kind, range(n * width, (n + 1) * width), value) for n in range(height)]
        rounds = (height - 1).bit_length()
        rows += rows[-1:] * ((1 << rounds) - height)
        zipped = [lane for n in range(width) for lane in (n, n + width)]
        with self.across(width):
            for _ in range(rounds):
                pairs = zip(rows, rows[len(rows) // 2 :], strict=False)
                halves = zipped[:width], zipped[width:]
                rows = [self.shuffle(kind, half, a, b) for a, b in pairs for half in halves]
            columns = []
            for start in range(0, width << rounds, 1 << rounds):
                row, first = divmod(start, width)
                both = rows[row], rows[min(row + 1, len(rows) - 1)]
                columns.append(self.shuffle(kind, range(first, first + height), *both))
        return columns

    def _pointers(self, kind: str, start: str, offsets: str) -> tuple[str, str]:
        addresses = f"getelementptr {kind}, ptr {start}, {self.typed('i64', offsets)}"
        return self.type("ptr"), self.value(addresses)

    def _masked(
        self,
        verb: str,
        kind: str,
        where: tuple[str, str],
        align: int,
        mask: str | None,
        value: str | None = None,
    ) -> str:
        pointers = "p0" if where[0] == "ptr" else self.suffix("ptr")
        name, whole = f"llvm.masked.{verb}.{self.suffix(kind)}.{pointers}", self.type(kind)
        args = where, ("i32", str(align)), (self.type("i1"), self.operand("i1", mask or "1"))
        if value is None:
            return self.call(whole, name, *args, (whole, "zeroinitializer"))
        return self.call("void", name, (whole, self.operand(kind, value)), *args)
