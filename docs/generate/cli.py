"""The command line's reference, from its click commands."""

import inspect
from collections.abc import Iterator

import click

from anysky.cli.main import COMMANDS, cli
from anysky.cli.task_options import nameless_task_options
from docs.generate.markdown import Page, codes, link, split_default

_HEAD = ("Flag", "Value", "Default", "Description")
_INTRODUCTION = """
Every command takes `-h` or `--help`. A command that lists something takes `-o json`, and then prints only
JSON on standard output. See also the [exit codes](../clusters.md#exit-codes) and the
[environment variables](../config.md#environment-variables).
"""
_TASK_FLAGS = (
    "Each command that takes a task has these. They [win over its file](../task-files.md#flags-and-commands)."
)

Row = tuple[str, str, str, str]


def page() -> Page:
    page = Page("Command line reference", _INTRODUCTION)
    root = click.Context(cli, info_name="anysky")
    sections = {
        title: [name for name, (_, summary) in commands.items() if summary]
        for title, commands in COMMANDS.items()
    }
    page.table(
        ("To", "Commands"),
        (
            (title, ", ".join(link(f"anysky {name}").replace("anysky ", "") for name in names))
            for title, names in sections.items()
        ),
    )
    task_rows = _rows(page, "a task", click.command()(nameless_task_options(lambda: None)))
    page.add(f"## Task flags\n\n{_TASK_FLAGS}")
    page.table(_HEAD, task_rows)
    for context in [root, *_below(root)]:
        _describe(page, context, task_rows)
    return page


def _below(parent: click.Context) -> Iterator[click.Context]:
    if isinstance(group := parent.command, click.Group):
        for name in group.list_commands(parent):
            if (command := group.get_command(parent, name)) and not command.hidden:
                yield (context := click.Context(command, parent, name))
                yield from _below(context)


def _describe(page: Page, context: click.Context, task_rows: list[Row]) -> None:
    command, path = context.command, _path(context)
    page.add(f"{'##' if path.count(' ') < 2 else '###'} {path}")
    page.add(f"`{' '.join([path, *command.collect_usage_pieces(context)])}`")
    for paragraph in page.described(path, inspect.cleandoc(command.help or "")).split("\n\n"):
        # click keeps the lines of a paragraph that starts with \b.
        page.add(f"```text{paragraph[1:]}\n```" if paragraph.startswith("\b") else paragraph)
    rows = _rows(page, path, command)
    if set(task_rows) <= set(rows):
        page.add(f"It takes the {link('task flags')}, and these:")
        rows = [row for row in rows if row not in task_rows]
    page.table(_HEAD, rows)


def _rows(page: Page, path: str, command: click.Command) -> list[Row]:
    rows = []
    for option in command.params:
        if isinstance(option, click.Option) and not option.hidden:
            flags = [*option.opts, *option.secondary_opts]
            text, default = split_default((option.help or "").removesuffix(" This is the default."))
            page.described(f"{path} {flags[-1]}", text)
            default = "required" if option.required else default or _default(option)
            rows.append((codes(flags), _value(option), default, text))
    return rows


def _path(context: click.Context) -> str:
    return f"{_path(context.parent)} {context.info_name}" if context.parent else "anysky"


def _value(option: click.Option) -> str:
    if option.is_flag or option.count:
        return ""
    if isinstance(option.type, click.Choice):
        return codes(option.type.choices)
    return f"`{option.metavar}`" if option.metavar else option.type.name.removesuffix(" range")


def _default(option: click.Option) -> str:
    default = option.default
    if option.is_flag and option.secondary_opts and isinstance(default, bool):
        return f"`{(option.opts if default else option.secondary_opts)[-1]}`"
    is_plain = isinstance(default, str | int | float) and not isinstance(default, bool)
    return f"`{default}`" if is_plain and default != "" else ""
