"""A second reading of the real price lists, which shares no code with the catalog or the planner."""

import collections
import csv
import re
from typing import NamedTuple

# Without separators, in upper case.
_SPELLINGS = {
    "A100": r"A10040GB(\d+GB)?",
    "A10080GB": r"A10080GB(SXM|\d+GB)",
    "H100": "H100(SXM|NVLINK|MEGA)",
    "H200": "H200SXM",
    "MI300X": "MI300",
    "V100": "TESLAV100",
    **{f"RTXA{size}": f"A{size}" for size in (4000, 5000, 6000)},
}
# GCP lists cards and hosts apart. A card that is not here attaches to any n1.
_GCP_HOSTS = {
    "A100": "a2-(highgpu|megagpu)-{count}g",
    "A100-80GB": "a2-ultragpu-{count}g",
    "H100": "a3-highgpu-{count}g",
    "H100-MEGA": "a3-megagpu-{count}g",
    "H200": "a3-ultragpu-{count}g",
    "B200": "a4-highgpu-{count}g",
}
_GCP_L4_HOSTS = {1: "(4|8|12|16|32)", 2: "24", 4: "48", 8: "96"}


class Row(NamedTuple):
    instance_type: str
    region: str
    zone: str
    cpus: float | None
    memory: float | None
    model: str | None
    count: float
    board: str | None
    on_demand: float | None
    spot: float | None

    def price(self, use_spot):
        return self.spot if use_spot else self.on_demand


def model_of(name):
    plain = re.sub("[^A-Z0-9]", "", name.upper())
    return next((model for model, other in _SPELLINGS.items() if re.fullmatch(other, plain)), plain)


def rows_by_cloud(folder):
    found = {}
    for path in sorted(folder.glob("*/vms.csv")):
        cloud = path.parent.name
        with open(path, newline="") as file:
            lines = [line for line in csv.DictReader(file) if line["Region"]]
        found[cloud] = _gcp_rows(lines) if cloud == "gcp" else [_row(cloud, line) for line in lines]
    return found


def _row(cloud, line):
    def number(column):
        return float(line[column] or 0) or None

    name, kind, count = line["AcceleratorName"], line["InstanceType"], number("AcceleratorCount") or 0
    model = model_of(name) if name else None
    if model == "A100" and _is_80_gb(cloud, line):
        model = "A10080GB"
    on_demand, spot = (
        (None, number("Price")) if kind.endswith("__SPOT") else map(number, ("Price", "SpotPrice"))
    )
    memory = None if cloud == "runpod" else number("MemoryGiB")  # there it is the cards' memory
    marks = f"{name} {kind}".lower()
    board = "SXM" if re.search("sxm|nvlink", marks) else "other" if re.search("pci|mega", marks) else None
    zone = line.get("AvailabilityZone") or ""
    return Row(kind, line["Region"], zone, number("vCPUs"), memory, model, count, board, on_demand, spot)


def _is_80_gb(cloud, line):
    if cloud == "vast":
        return f"'TotalGpuMemoryInMiB': {81920 * int(line['AcceleratorCount'])}" in line["GpuInfo"]
    return cloud in ("cudo", "seeweb") or (cloud == "primeintellect" and "_80GB" in line["InstanceType"])


def _gcp_rows(lines):
    hosts, rows = collections.defaultdict(list), []
    for host in (_row("gcp", line) for line in lines if line["InstanceType"]):
        hosts[host.zone, host.instance_type[:2]].append(host)
        if not re.match(r"(a\d|g[24])", host.instance_type):
            rows.append(host)
    for line in (line for line in lines if not line["InstanceType"]):
        name, cards = line["AcceleratorName"], _row("gcp", line)
        if name.startswith("tpu-"):
            rows.append(cards._replace(instance_type="TPU-VM"))
            continue
        pattern = _GCP_HOSTS.get(name, r"n1-(standard|highmem|highcpu)-\d+").format(count=int(cards.count))
        pattern = f"g2-standard-{_GCP_L4_HOSTS[cards.count]}" if name == "L4" else pattern
        suited = (
            each for each in hosts[cards.zone, pattern[:2]] if re.fullmatch(pattern, each.instance_type)
        )
        rows += (_joined(host, cards) for host in suited)
    return rows


def _joined(host, cards):
    def total(use_spot):
        of_host, of_cards = host.price(use_spot), cards.price(use_spot)
        if host.instance_type == "a4-highgpu-8g":  # the cards' row has the whole price
            return of_cards and of_cards + (of_host or 0)
        return of_cards and of_host and of_cards + of_host

    return cards._replace(
        instance_type=host.instance_type,
        cpus=host.cpus,
        memory=host.memory,
        on_demand=total(False),
        spot=total(True),
    )
