"""Each of SkyPilot's commands and flags works, or is in the manual's table and answers as that says."""

import ast
import contextlib
import gc
import inspect
import io
from pathlib import Path

import click
import pytest

from anysky.api.statuses import JobExitCode
from anysky.cli import task_options
from anysky.cli.main import cli
from anysky.errors import NotSupportedError
from tests.compat import page, source, surface

TASK_FLAG_VALUES = {
    "--workdir": ".",
    "--infra": "aws",
    "--cloud": "aws",
    "--region": "r",
    "--zone": "z",
    "--gpus": "L4",
    "--disk-tier": "low",
    "--network-tier": "best",
    "--env": "A=b",
    "--secret": "A=b",
    "--env-file": "dotenv",
    "--secret-file": "dotenv",
    "--git-url": "https://example.com/a.git",
}
VALUES = TASK_FLAG_VALUES | {"--config": "shell.strict=true", "--status": "RUNNING", "--file": "dotenv"}
VALUES |= {"--after": "2030-01-31", "--before": "2030-01-31", "--since": "2d", "--port-start": "30000"}
VALUES |= {flag: choices[0] for flag, choices in surface.CHOICES.items()}


@pytest.fixture(autouse=True)
def _dotenv():
    Path("dotenv").write_text("A=b")
    yield
    gc.enable()


def command_at(path):
    command = cli
    for word in path.split():
        command = command.resolve_command(click.Context(command), [word])[1]
    return command


def spellings(flag):
    return flag.rstrip("=*").split("/")


def long_name(flag):
    return next((name for name in spellings(flag) if name.startswith("--")), flag)


def as_typed(flag):
    name = long_name(flag)
    return [name, *[VALUES.get(name, "2")] * ("=" in flag)]


def option_for(command, flag):
    options = {name: each for each in command.params for name in (*each.opts, *each.secondary_opts)}
    assert options.keys() >= set(spellings(flag)), f"{command.name} lacks {flag}"
    (option,) = {options[name] for name in spellings(flag)}
    assert option.is_flag == ("=" not in flag), flag
    assert option.multiple or not flag.endswith("*"), flag
    for choice in surface.CHOICES.get(long_name(flag), ()):
        option.type.convert(choice, option, None)
    return option


def keys_read(function, name):
    """The keys of the mapping `name` that the function reads, or any that it hands the mapping to."""
    found = {
        node.slice.value
        for node in source.nodes_in(function, ast.Subscript)
        if ast.unparse(node.value) == name and isinstance(node.slice, ast.Constant)
    }
    for call in source.nodes_in(function, ast.Call):
        callee, given = function.__globals__.get(ast.unparse(call.func)), list(map(ast.unparse, call.args))
        if name in given and callee in (
            task_options.task_from_command_line,
            task_options.job_from_command_line,
        ):
            found |= {
                "priority",
                *(each.name for each in task_options.task_options(click.Command("")).params),
            }
        elif name in given and inspect.isfunction(callee):
            found |= keys_read(callee, list(inspect.signature(callee).parameters)[given.index(name)])
    return found


def is_read(command, option):
    if not option.expose_value:
        return option.callback is not None
    function = inspect.unwrap(command.callback)
    rest = source.tree_of(function).args.kwarg
    if option.name in inspect.signature(function).parameters:
        return option.name in source.names_read(function)
    return option.name in keys_read(function, rest.arg)


def outcome_of(command, arguments, flag):
    """Parses the flag, and does not run the command."""
    option, said = option_for(command, flag), io.StringIO()
    if option.is_eager:
        return None
    try:
        with contextlib.redirect_stderr(said):
            command.make_context(command.name, [*as_typed(flag), *arguments.split()])
    except NotSupportedError as error:
        return page.REFUSED if long_name(flag) in error.message and error.hint else str(error)
    if said.getvalue():
        return page.NOTED if f"{long_name(flag)} has no effect" in said.getvalue() else said.getvalue()
    return None if is_read(command, option) else page.ALREADY_SO


def by_command(names):
    """A row has whole names, or some flags and the commands that they are on."""
    flags = [name for name in names if name.startswith("-")]
    return [f"{name} {flag}" for name in names if name not in flags for flag in flags] or names


def refusal_of(action):
    with pytest.raises(NotSupportedError) as raised:
        action()
    assert raised.value.hint
    return raised.value.message


def test_what_does_not_work_is_exactly_what_the_manual_lists():
    found = {}
    for path, (arguments, flags) in surface.COMMANDS.items():
        try:
            command = command_at(path)
        except NotSupportedError:
            assert f"`{path}`, since" in refusal_of(lambda path=path: command_at(path))
            found[path] = page.REFUSED
            continue
        if path:
            command.make_context(path, arguments.split())
        found |= {f"{path} {long_name(flag)}": outcome_of(command, arguments, flag) for flag in flags.split()}
    assert "recipes:" in refusal_of(lambda: task_options.task_from_command_line(["recipes:train"], {}))
    found["launch recipes:NAME"] = page.REFUSED
    assert {name: what for name, what in found.items() if what} == page.listed(
        "Commands and flags", by_command
    )


def test_each_task_flag_changes_the_task():
    command = task_options.task_options(click.Command("launch"))

    def task_with(*words):
        return task_options.task_from_command_line(["true"], command.make_context("", list(words)).params)

    for flag in f"{surface.TASK_FLAGS} {surface.GIT_FLAGS} -n/--name=".split():
        beside = as_typed("--git-url=") if flag == "--git-ref=" else []
        assert task_with(*beside, *as_typed(flag)) != task_with(*beside), flag


@pytest.mark.parametrize("path", ["launch", "jobs launch"])
@pytest.mark.parametrize(
    ("value", "wanted"), [("-5", (-5, "low")), ("high", (3, "high")), ("None", (None, None))]
)
def test_a_priority_is_a_number_a_class_or_none(path, value, wanted):
    Path("task.yaml").write_text("resources: {priority: 3, priority_class: low}")
    flags = command_at(path).make_context(path, ["--priority", value]).params
    (resources,) = task_options.task_from_command_line(["task.yaml"], flags).resources
    assert (resources.priority, resources.priority_class) == wanted


def test_task_flags_are_not_dropped_when_a_pool_is_only_resized():
    with pytest.raises(click.UsageError, match="go with a task file"):
        cli.main(
            ["jobs", "pool", "apply", "-y", "-p", "p", "--workers", "2", "--gpus", "L4"],
            standalone_mode=False,
        )


def test_other_spellings_of_commands():
    for other, usual in surface.OTHER_SPELLINGS.items():
        assert command_at(other) is command_at(usual)


def test_exit_codes():
    assert {code.name: code.value for code in JobExitCode} == surface.EXIT_CODES
