"""The keys that each command prints with `-o json`, in a release's state folder, where no list is empty."""

from tests.release import surface

_PRICES = """\
InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,Price,SpotPrice,Region
big,H100,8,96,900,24,,us-east-1
small,A10,1,8,32,1,,us-east-1
"""
_PLANNED = ["task.yaml", "--env", "TO_GIVE=1", "--all-clouds"]
_ARGUMENTS = {
    "api status": ["--all-status"],
    "bench show": ["sizes"],
    "check": ["local"],
    "events": ["paid"],
    "gpus list": ["H100"],
    "jobs queue": ["--all"],
    "launch": ["--dryrun", *_PLANNED],
    "plan": _PLANNED,
    "queue": ["dev"],
    "show-gpus": ["H100"],
    "storage cp": ["local://seeds", "copied"],
    "storage delete": ["-y", "spare"],
    "tokens create": ["--user", "ci"],
    "validate": ["task.yaml"],
}


def keys(sky):
    sky.write("prices/lambda/vms.csv", _PRICES)
    sky.write("task.yaml", "resources: {accelerators: H100:8}\nenvs: {TO_GIVE: null}\nrun: train\n")
    prices = {"ANYSKY_CATALOG_DIR": str(sky.folder / "prices")}
    seen = set()
    for path, command in surface.commands():
        if command not in seen and any("-o" in each.opts for each in command.params):
            seen.add(command)
            name = path.removeprefix("anysky ")
            found = list(_keys(f"{name}: ", sky.json(*name.split(), *_ARGUMENTS.get(name, []), env=prices)))
            assert found, f"`{path}` lists nothing here, so its keys are not pinned"
            yield from found


def _keys(path, value):
    if isinstance(value, dict):
        for key, part in value.items():
            yield f"{path}.{key}"
            yield from _keys(f"{path}.{key}", part)
    elif isinstance(value, list):
        for part in value:
            yield from _keys(f"{path}[]", part)
