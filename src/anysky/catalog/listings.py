"""Reads a `vms.csv` into one listing for each machine, as the file has it, holding no row in memory."""

import functools
import math
import operator
import re
import time
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec import Struct, field

from anysky.catalog.csv_table import Table, column_key, open_table
from anysky.planner.markets import NOT_OFFERED, PRICE_LAYOUT, Machine, Place

_REQUIRED = ("InstanceType", "vCPUs", "MemoryGiB", "Price", "Region")
_MACHINE_COLUMNS = (
    *("InstanceType", "AcceleratorName", "AcceleratorCount", "vCPUs", "MemoryGiB", "Arch"),
    *("LocalDiskSize", "LocalDiskCount", "NVMeSupported", "GpuInfo"),
)
_ROWS_BETWEEN_PAUSES = 500
_BLANKS = frozenset({"", "-", "n/a", "#n/a", "na", "nan", "none", "null", "\\n"})
# By decimal mark: the mark between thousands, and a number that has one.
_THOUSANDS = {
    ".": (",", re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d*)?")),
    ",": (".", re.compile(r"[1-9]\d{0,2}(\.\d{3})+(,\d*)?")),
}


class Listing(Struct):
    """A machine before any cloud's quirks are put right: its accelerator is named as the file names it."""

    machine: Machine
    gpu_info: str = ""
    line: int = 0


class Skipped(Struct):
    """Rows that could not be used, and the first of them."""

    count: int = 0
    line: int = 0
    cause: str = ""

    def add(self, line: int, cause: str, count: int = 1) -> None:
        if not self.count:
            self.line, self.cause = line, cause
        self.count += count


class Listings(Struct):
    listings: list[Listing]
    places: list[Place]
    rows: int = 0
    skipped: Skipped = field(default_factory=Skipped)
    ends_mid_row: bool = False


class _BadRow(Exception):
    pass


def read_listings(path: Path) -> Listings:
    with open_table(path, _REQUIRED) as table:
        reader = _RowReader(table)
        result = Listings([], [])
        for line, cells in table.rows:
            if line % _ROWS_BETWEEN_PAUSES == 0:
                time.sleep(0.0001)  # or this thread wins the interpreter back after every read
            result.ends_mid_row = len(cells) < table.width and any(cells)
            try:
                reader.add(line, cells)
            except _BadRow as bad:
                if _is_data(cells):
                    result.skipped.add(line, str(bad))
            else:
                result.rows += 1
    result.listings, result.places = reader.finish()
    return result


def _is_data(cells: Sequence[str]) -> bool:
    """Empty rows, comments and a header that repeats where two files were joined are not mistakes."""
    filled = [cell.strip() for cell in cells if cell.strip(" \t\x1a")]
    return bool(filled) and not filled[0].startswith("#") and "instancetype" not in map(column_key, filled)


class _RowReader:
    """Rows repeat a few thousand machines and a few hundred places, so each is parsed only once."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._machine_cells = self._getter(_MACHINE_COLUMNS)
        self._place_cells = self._getter(("Region", "AvailabilityZone"))
        self._price_cells = self._getter(("Price", "SpotPrice"))
        vital = ("AcceleratorName", "AcceleratorCount", "AvailabilityZone", *_REQUIRED)
        self._fewest_cells = 1 + max(table.columns.get(column_key(title), 0) for title in vital)
        self._listings: dict[tuple[str, ...], tuple[Listing, bytearray]] = {}
        self._place_by_cells: dict[tuple[str, ...], int] = {}
        self._places: dict[Place, int] = {}
        self._price = functools.lru_cache(maxsize=256)(self._parse_price)

    def _getter(self, titles: Sequence[str]) -> Callable[[list[str]], tuple[str, ...]]:
        """A column that the file lacks reads the empty cell that `add` appends to each row."""
        return operator.itemgetter(*(self._table.columns.get(column_key(title), -1) for title in titles))

    def add(self, line: int, cells: list[str]) -> None:
        if len(cells) != self._table.width:
            cells = self._squared(cells)
        cells.append("")
        price, spot_price = self._price_cells(cells)
        on_demand, spot = self._price(price, "Price"), self._price(spot_price, "SpotPrice")
        place_cells, machine_cells = self._place_cells(cells), self._machine_cells(cells)
        place = self._place_by_cells.get(place_cells)
        if place is None:
            place = self._places.setdefault(_place(*place_cells), len(self._places))
            self._place_by_cells[place_cells] = place
        known = self._listings.get(machine_cells)
        if known is None:
            known = self._listings[machine_cells] = (self._listing(line, machine_cells), bytearray())
        known[1].extend(PRICE_LAYOUT.pack(place, on_demand, spot))

    def finish(self) -> tuple[list[Listing], list[Place]]:
        for listing, prices in self._listings.values():
            listing.machine = listing.machine.with_prices(PRICE_LAYOUT.iter_unpack(prices))
        return [listing for listing, _ in self._listings.values()], list(self._places)

    def _squared(self, cells: list[str]) -> list[str]:
        width = self._table.width
        # Azure's own export leaves its last cell, `V1,V2`, unquoted.
        spills = self._table.columns.get("generation") == width - 1 and cells[width:] == ["V2"]
        if len(cells) < self._fewest_cells or (any(map(str.strip, cells[width:])) and not spills):
            raise _BadRow(f"it has {len(cells)} cells, and the header has {width}")
        return (cells + [""] * width)[:width]

    def _listing(self, line: int, cells: tuple[str, ...]) -> Listing:
        *used, gpu_info = cells
        name, accelerator, count, cpus, memory, arch, disk_size, disks, nvme = map(_text, used)
        cards = self._number(count, "AcceleratorCount") or 0
        if accelerator and not count:
            raise _BadRow(f"{accelerator[:40]} has no AcceleratorCount")
        if not (name or (cards and accelerator)):
            raise _BadRow("it has no InstanceType")
        disk_gb = (self._number(disk_size, "LocalDiskSize") or 0) * (
            self._number(disks, "LocalDiskCount") or 1
        )
        machine = Machine(
            instance_type=name,
            cpus=self._number(cpus, "vCPUs") or None,
            memory_gb=self._number(memory, "MemoryGiB") or None,
            accelerator=accelerator if cards and accelerator else None,
            count=cards if accelerator else 0,
            chosen="by_name" if cards and not accelerator else "freely",  # it has cards, but which?
            arch="arm64" if arch.lower().startswith(("arm", "aarch")) else "x86_64",
            local_disk_gb=disk_gb,
            local_disk_is_nvme=nvme.lower() in ("true", "yes", "1"),
        )
        return Listing(machine, gpu_info, line)

    def _parse_price(self, cell: str, column: str) -> float:
        """Zero stays zero here, because one cloud means something by it. Float noise is rounded away."""
        number = self._number(cell, column)
        return NOT_OFFERED if number is None else round(number, 6)

    def _number(self, cell: str, column: str) -> float | None:
        try:
            number = float(cell) if self._table.decimal_mark == "." else self._number_as_typed(cell)
        except ValueError:
            number = self._number_as_typed(cell)
        if 0 <= number < 1e9:
            return number
        if not _text(cell):
            return None
        raise _BadRow(f"{column} is {cell[:40]!r}, where a plain number such as 1.25 belongs")

    def _number_as_typed(self, cell: str) -> float:
        """NaN unless it has one obvious meaning."""
        text = re.sub(r"\s|'|US\$|\$|USD", "", unicodedata.normalize("NFKC", cell))
        mark, grouped = _THOUSANDS[self._table.decimal_mark]
        try:
            return float((text.replace(mark, "") if grouped.fullmatch(text) else text).replace(",", "."))
        except ValueError:
            return math.nan


def _text(cell: str) -> str:
    text = " ".join(cell.replace("\u200b", "").replace("\ufeff", "").split())
    if not text.isprintable():
        raise _BadRow(f"the cell {text[:40]!r} holds a control character")
    return "" if text.lower() in _BLANKS else text


def _place(region: str, zone: str) -> Place:
    name = _text(region).strip(" ,")
    if not name:
        raise _BadRow("it has no Region")
    return Place(name, _text(zone) or None)
