"""The references of task files and config, from the shapes that read them."""

from collections.abc import Collection, Iterator, Mapping

from anysky.spec.config import SERVER_ONLY_KEYS
from anysky.spec.config_effects import EFFECTIVE_KEYS
from anysky.spec.formats.config import CONFIG, TASK_CONFIG, WORKSPACE
from anysky.spec.formats.pools import NODE_POOLS
from anysky.spec.formats.storage import VOLUME
from anysky.spec.formats.task import HEADER, TASK
from anysky.spec.infra import PROVIDER_NAMES
from anysky.spec.records import Field, Record
from anysky.spec.shapes import Anything, Either, ListOf, MapOf, Shape, Shorthand
from docs.generate.markdown import Page, codes, link, split_default

_HEAD = ("Key", "Type", "Default", "Description")
_NOTATION = """
In a key, `*` stands for a name or path that you choose, and `[]` for an item of a list. A duration is a
number of seconds, or has units: `30s`, `10m`, `1.5h`, `1h30m`, `2d`, `1w`. A size is in GB, or has a unit:
`16G`, `16GB`, `16Gi` and `16GiB` are all the same, since every unit is a power of 1024.
"""
_TASK_INTRODUCTION = f"""
Every key of a task file and of a volume file. [Task files](../task-files.md) explains the format.
{_NOTATION}"""
_CONFIG_INTRODUCTION = f"""
Every key of `config.yaml` and of `ssh_node_pools.yaml`. [Config](../config.md) explains the layers.
A key marked *task* may also be set in a task's `config`. One marked *server* counts only in the server's
own file.
{_NOTATION}
`remote_identity` on AWS, Azure, GCP and Kubernetes, and `security_group_name`, also take a list such as
`[{{"train-*": gpu}}, {{"*": plain}}]`, where the first pattern that fits the cluster's name wins.
"""
_NO_EFFECT = """
These keys of SkyPilot's are checked, and have no effect. A launch names those that you set, and
[stops where ignoring one would do harm](../config.md#keys-with-no-effect).
"""

# The keys of a task that get a table of their own, with the page that explains them.
_TASK_PARTS = {
    "resources": "planning",
    "file_mounts": "buckets",
    "volumes": "volumes",
    "service": "services",
    "pool": "pools",
}
# What is below these is described elsewhere.
_NOT_EXPANDED = (
    *("resources.any_of", "resources.ordered", "resources.volumes", "config"),
    *("kubernetes.context_configs", "workspaces", "workspaces.*.budget"),
)
_CLIENT_KEYS = ("api_server.endpoint", "api_server.service_account_token")

Keys = list[tuple[str, Field]]


def task_page() -> Page:
    page = Page("Task file reference", _TASK_INTRODUCTION)
    keys = list(_keys(TASK))
    page.add("## Top level")
    _table(page, [(key, field) for key, field in keys if key in _TASK_PARTS or _top(key) not in _TASK_PARTS])
    for part, topic in _TASK_PARTS.items():
        page.add(f"## {part}\n\nExplained in [{topic}](../{topic}.md).")
        _table(page, [(key, field) for key, field in keys if key != part and _top(key) == part])
    page.add("## config\n\nThe [config keys](config.md) that are marked *task*, and these:")
    _table(page, list(_field_keys("config.hooks", TASK_CONFIG.fields["hooks"])))
    page.add("## Header\n\nThe first document of a [file of several tasks](../dags.md).")
    _table(page, list(_keys(HEADER)))
    page.add("## Volume file\n\nFor [`anysky volumes apply`](../volumes.md).")
    _table(page, list(_keys(VOLUME)))
    page.add("The keys of `config` are those of [`volumes.*.config`](#volumes).")
    return page


def config_page() -> Page:
    page = Page("Config reference", _CONFIG_INTRODUCTION)
    sections: dict[str, Keys] = {"General": []}
    without_effect = []
    for key, field in _settings(CONFIG):
        if _is_below(key, EFFECTIVE_KEYS):
            sections.setdefault(_top(key) if "." in key else "General", []).extend(_field_keys(key, field))
        else:
            without_effect.append(key)
    alike = [
        name for name, keys in sections.items() if [key for key, _ in keys] == [f"{name}.remote_identity"]
    ]
    [(_, identity)] = sections[alike[0]]
    order = sorted(sections.keys() - alike, key=lambda name: (name in PROVIDER_NAMES, name))
    page.add(
        ", ".join(map(link, [*order, "Other clouds", "Workspaces", "Node pools", "Keys with no effect"]))
    )
    in_task = [key for key, _ in _settings(TASK_CONFIG)]
    for name in order:
        page.add(f"## {name}")
        _table(page, sections[name], {key: _mark(key, in_task) for key, _ in sections[name]})
    page.add(f"## Other clouds\n\nFor {codes(alike)}:")
    _table(page, [("CLOUD.remote_identity", identity)])
    _describe_workspaces(page)
    page.add("## Node pools\n\nThe keys of `ssh_node_pools.yaml`, by pool. A host may be just its address.")
    _table(page, list(_keys(NODE_POOLS)))
    page.add(f"## Keys with no effect\n{_NO_EFFECT}\n{codes(without_effect)}")
    return page


def _describe_workspaces(page: Page) -> None:
    own: Keys = []
    general = {key for key, _ in _settings(CONFIG)}
    for key, field in _settings(WORKSPACE):
        if key not in general and not key.endswith(".disabled"):
            own += _field_keys(f"workspaces.*.{key}", field)
    own.append(("workspaces.*.PROVIDER.disabled", dict(_settings(WORKSPACE))["aws.disabled"]))
    shared = [key for key in WORKSPACE.fields if key in CONFIG.fields and not _is_provider(key)]
    page.add(
        f"## Workspaces\n\nA [workspace](../team.md#workspaces) has its own {codes(shared)} (only `bucket`) "
        "and providers' sections, which win over the server's and the user's. It also has these keys:"
    )
    _table(page, own)


def _is_provider(key: str) -> bool:
    shape = WORKSPACE.fields[key].shape
    return isinstance(shape, Record) and "disabled" in shape.fields


def _mark(key: str, in_task: Collection[str]) -> str:
    if _is_below(key, in_task):
        return " *task*"
    return " *server*" if _is_below(key, SERVER_ONLY_KEYS) and key not in _CLIENT_KEYS else ""


def _table(page: Page, keys: Keys, marks: Mapping[str, str] | None = None) -> None:
    rows = []
    for key, field in keys:
        other = f"{'The former' if field.outdated else 'Another'} name for `{field.same_as}`."
        text, default = split_default(other if field.same_as else field.doc)
        page.described(key, text)
        text += " `$NAME` is filled in." if field.takes_variables else ""
        kind = "" if field.same_as else _type(field.shape)
        rows.append(
            (f"`{key}`{(marks or {}).get(key, '')}", kind, "required" if field.required else default, text)
        )
    page.table(_HEAD, rows)


def _settings(config: Record) -> Iterator[tuple[str, Field]]:
    """Each key of each section, and the keys that are in none."""
    for name, field in config.fields.items():
        if isinstance(field.shape, Record) and not field.doc:
            yield from ((f"{name}.{key}", inner) for key, inner in field.shape.fields.items())
        else:
            yield name, field


def _keys(shape: Shape, path: str = "") -> Iterator[tuple[str, Field]]:
    match shape:
        case Record():
            for name, field in shape.fields.items():
                yield from _field_keys(f"{path}.{name}".lstrip("."), field)
        case Either():
            for each in shape.shapes:
                yield from _keys(each, path)
        case Shorthand():
            yield from _keys(shape.shape, path)
        case ListOf():
            yield from _keys(shape.item, f"{path}[]")
        case MapOf():
            yield from _keys(shape.item, f"{path}.*")


def _field_keys(key: str, field: Field) -> Iterator[tuple[str, Field]]:
    yield key, field
    if not field.same_as and key not in _NOT_EXPANDED and not field.doc.startswith("The same"):
        yield from _keys(field.shape, key)


def _type(shape: Shape) -> str:
    match shape:
        case Either():
            return " or ".join(dict.fromkeys(map(_type, shape.shapes)))
        case Shorthand():
            return _type(shape.shape)
        case Record() | MapOf():
            return "map"
        case ListOf():
            return "list"
        case Anything():
            return "any"
    return _scalar_type(shape)


def _scalar_type(shape: Shape) -> str:
    schema = shape.schema()
    if choices := schema.get("anyOf", [{}])[0].get("enum"):
        return codes(choices)
    if schema["type"] in ("integer", "number"):
        least, most = schema.get("minimum"), schema.get("maximum")
        limits = f", {least} to {most}" if most is not None else f", {least} or more" if least else ""
        return f"{schema['type']}{limits}"
    if schema["type"] == "boolean":
        return "boolean"
    kind = (
        shape.expected.partition(" such as ")[0]
        .partition(" as text")[0]
        .removeprefix("a ")
        .removeprefix("an ")
    )
    return "text" if kind == "value" else kind


def _top(key: str) -> str:
    return key.partition(".")[0].removesuffix("[]")


def _is_below(key: str, keys: Collection[str]) -> bool:
    return any(key == each or key.startswith(f"{each}.") for each in keys)
