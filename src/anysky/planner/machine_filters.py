"""Narrows a cloud's machine types, one requirement at a time, to those that suit a task."""

import math
from collections.abc import Sequence

from anysky.planner.accelerator_models import MODELS
from anysky.planner.accelerators import label_of, matches, variant_of
from anysky.planner.markets import Machine
from anysky.planner.ruled_out import RuledOut
from anysky.planner.spelling import did_you_mean, folded, some_of
from anysky.spec.resources import AcceleratorSpec, Amount, LocalDisk, ResourceSpec

DEFAULT_CPUS = Amount(8, at_least=True)
DEFAULT_MEMORY = Amount(4, per_cpu=True)

# Price lists round a sixth of a card to 0.167.
COUNT_TOLERANCE = 0.001

Machines = Sequence[Machine]


def suitable_machines(machines: Machines, spec: ResourceSpec) -> Machines:
    if spec.accelerator_args.get("tpu_vm") is False:
        keys = "`tpu_vm: false`" + (" and `instance_type`" if spec.instance_type else "")
        raise RuledOut("accelerator_args", f"anysky rents TPU VMs, not TPU nodes: remove {keys}")
    if spec.instance_type:
        machines = _of_type(machines, spec.instance_type)
    if spec.accelerators:
        machines = _with_accelerators(machines, spec.accelerators, spare_allowed=bool(spec.instance_type))
    elif spec.instance_type:
        machines = [machine for machine in machines if not machine.attached]
    else:
        machines = _without_accelerators(machines, cloud_is_named=spec.cloud is not None)
    machines = _of_size(machines, spec)
    if spec.local_disk:
        machines = _with_local_disk(machines, spec.local_disk)
    return machines if spec.instance_type else _ordinary(machines, spec)


def _of_type(machines: Machines, name: str) -> Machines:
    wanted = folded(name)
    found = [machine for machine in machines if folded(machine.instance_type) == wanted]
    if not found:
        hint = did_you_mean(name, {machine.instance_type for machine in machines})
        raise RuledOut("instance_type", f"no instance type {name}{hint}")
    return found


def _without_accelerators(machines: Machines, cloud_is_named: bool) -> Machines:
    found = [machine for machine in machines if machine.accelerator is None]
    if found or cloud_is_named:
        return found or machines
    raise RuledOut("accelerators", "only machines with accelerators, and the task asks for none")


def _with_accelerators(machines: Machines, wanted: AcceleratorSpec, spare_allowed: bool) -> Machines:
    names = {machine.accelerator for machine in machines if machine.accelerator}
    right_names = {name for name in names if matches(wanted, name)}
    of_model = [machine for machine in machines if machine.accelerator in right_names]
    label = label_of(wanted)
    if not of_model and spare_allowed:
        has = some_of(sorted(names)) or "no accelerator"
        raise RuledOut("accelerators", f"{machines[0].instance_type} has {has}, not {label}")
    if not of_model:
        raise RuledOut("accelerators", f"no {label}{'' if wanted.memory else _spelling_hint(label, names)}")
    of_variant = _of_variant(of_model, variant_of(wanted.name or ""))
    if not of_variant:
        raise RuledOut("accelerators", f"has {label}, but not as {wanted.name}")
    # Nobody is billed for whole cards that they did not ask for, unless they named the machine.
    most = math.inf if spare_allowed else max(wanted.count, 1)
    found = [machine for machine in of_variant if wanted.count - COUNT_TOLERANCE <= machine.count <= most]
    if not found:
        *others, last = (f"{count:g}" for count in sorted({machine.count for machine in of_variant}))
        counts = f"{', '.join(others)} or {last}" if others else last
        label = label if len(of_variant) == len(of_model) else wanted.label
        raise RuledOut("accelerators", f"{label} comes {counts} to a machine, not {wanted.count:g}")
    return found


def _spelling_hint(label: str, listed: set[str]) -> str:
    if label in MODELS:
        return ""
    where_to_look = "" if label.startswith("tpu-") else " (`anysky gpus list --all` has the names)"
    return did_you_mean(label, listed | MODELS.keys()) or where_to_look


def _of_variant(machines: Machines, variant: str | None) -> Machines:
    """Those of the board asked for or, on a cloud that marks none so, those that it does not mark at all."""
    if variant is None:
        return machines
    return [m for m in machines if m.variant == variant] or [m for m in machines if m.variant is None]


def _of_size(machines: Machines, spec: ResourceSpec) -> Machines:
    cpus, memory = spec.cpus, spec.memory
    if not spec.instance_type and all(machine.accelerator is None for machine in machines):
        cpus = cpus or (None if memory else DEFAULT_CPUS)
        memory = memory or DEFAULT_MEMORY
    if cpus:
        found = [machine for machine in machines if _meets(machine.cpus, cpus)]
        if not found:
            wanted = f"{cpus} vCPUs" + ("" if spec.cpus else " (the default)")
            raise RuledOut("cpus", _no_such_size(wanted, cpus, [machine.cpus for machine in machines]))
        machines = found
    if memory:
        sizes = [_memory_in_terms_of(memory, machine) for machine in machines]
        machines = [machine for machine, size in zip(machines, sizes, strict=True) if _meets(size, memory)]
        if not machines:
            wanted = f"{memory.value:g} GB for each vCPU" if memory.per_cpu else f"{memory} GB of memory"
            wanted += "" if spec.memory else " (the default)"
            raise RuledOut("memory", _no_such_size(wanted, memory, sizes))
    return machines


def _memory_in_terms_of(wanted: Amount, machine: Machine) -> float | None:
    if not wanted.per_cpu:
        return machine.memory_gb
    return machine.memory_gb / machine.cpus if machine.memory_gb and machine.cpus else None


def _meets(size: float | None, wanted: Amount) -> bool:
    if size is None:
        return False
    # An exact size is met by what rounds to it: 1.7 GB is listed as 1.69921875.
    return size >= wanted.value if wanted.at_least or wanted.per_cpu else abs(size - wanted.value) < 0.005


def _no_such_size(wanted: str, amount: Amount, sizes: Sequence[float | None]) -> str:
    known = [size for size in sizes if size is not None]
    if not known:
        return f"the prices do not say whether a machine has {wanted}"
    nearest = min(known, key=lambda size: (abs(size - amount.value), -size))
    return f"no suitable machine has {wanted}; the nearest has {round(nearest, 2):g}"


def _with_local_disk(machines: Machines, wanted: LocalDisk) -> Machines:
    found = [
        machine
        for machine in machines
        if _meets(machine.local_disk_gb or None, wanted.size)
        and (machine.local_disk_is_nvme or wanted.kind == "ssd")
    ]
    if not found:
        raise RuledOut("local_disk", f"no suitable machine lists a local {wanted.kind} of {wanted.size} GB")
    return found


def _ordinary(machines: Machines, spec: ResourceSpec) -> Machines:
    """Leave out what would surprise someone who did not ask for it, however cheap it is."""
    allowed = ("freely", "by_size") if spec.cpus or spec.memory else ("freely",)
    model_is_named = spec.accelerators is not None and spec.accelerators.memory is None
    found = [m for m in machines if m.chosen in allowed and (m.arch == "x86_64" or model_is_named)]
    if not found:
        names = some_of(sorted(machine.instance_type for machine in machines), 3)
        raise RuledOut(
            "instance_type",
            f"only Arm, burstable or special machines fit, which `instance_type` must name: {names}",
        )
    return found
