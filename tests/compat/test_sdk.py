"""Each name and parameter of SkyPilot's SDK works, or is in the manual's tables and answers as they say."""

import ast
import builtins
import inspect
import re

import pytest

import anysky as sky
from anysky.api.buckets import BucketInfo
from anysky.api.managed import ManagedJobInfo
from anysky.api.records import JobInfo
from anysky.api.volumes import VolumeInfo
from anysky.client.sdk.results import ClusterRecord
from anysky.errors import AnyskyError, NotSupportedError, error_from_code
from tests.compat import page, source, surface

RECORD_OF = {
    "status": ClusterRecord,
    "queue": JobInfo,
    "jobs.queue": ManagedJobInfo,
    "storage_ls": BucketInfo,
    "volumes.ls": VolumeInfo,
}


def look_up(path):
    found = sky
    for step in filter(None, path.split(".")):
        found = getattr(found, step.removesuffix("()"))
        found = found() if step.endswith("()") else found
    return found


def parameters(text):
    """Those that may go by position, and all of them."""
    return text.partition("*")[0].split(), text.replace("*", "").split()


@pytest.mark.parametrize("module", ["", "aio."])
def test_parameters_have_skypilots_names_and_order(module):
    calls = {name: text for name, text in surface.CALLS.items() if not module or has_twin(name)}
    assert len(calls) > 40
    for name, text in calls.items():
        ours, (in_order, every) = inspect.signature(look_up(module + name)), parameters(text)
        by_position = [
            key for key, each in ours.parameters.items() if each.kind is each.POSITIONAL_OR_KEYWORD
        ]
        assert by_position[: len(in_order)] == in_order, name
        ours.bind(**dict.fromkeys(every))


def has_twin(name):
    try:
        return bool(look_up(f"aio.{name}"))
    except AttributeError:
        return False


def is_refused(function, parameter):
    """Whether the parameter decides if `left_out` raises."""
    calls = [
        call for call in source.nodes_in(function, ast.Call) if ast.unparse(call.func) == "left_out.refuse"
    ]
    guards = [
        each.test for each in source.nodes_in(function, ast.If) if "left_out" in ast.unparse(each.body[0])
    ]
    return any(getattr(node, "id", None) == parameter for each in calls + guards for node in ast.walk(each))


def outcome_of(name, parameter):
    called = look_up(name)
    function, ours = (
        called.__init__ if inspect.isclass(called) else called,
        inspect.signature(called).parameters,
    )
    if hasattr(called, "__dataclass_fields__"):
        return None
    if is_refused(function, parameter) or parameter not in ours:
        required = {key: "x" for key, each in ours.items() if each.default is each.empty and key != "options"}
        other_value = not (parameter in ours and ours[parameter].default)
        with pytest.raises(NotSupportedError, match=parameter if parameter in ours else name) as raised:
            called(**required, **{parameter: other_value})
        return raised.value.hint and page.REFUSED
    return None if parameter in source.names_read(function) else page.ALREADY_SO


def by_parameter(names):
    """`call(a, b)` stands for `call(a)` and `call(b)`."""
    split = [name.rstrip(")").partition("(") for name in names]
    return [f"{call}({each})" if each else call for call, _, within in split for each in within.split(", ")]


def test_what_does_not_work_is_exactly_what_the_manual_lists():
    found = {
        f"{name}({parameter})": outcome_of(name, parameter)
        for name, text in surface.CALLS.items()
        for parameter in parameters(text)[1]
    }
    for owner, names in surface.NAMES.items():
        for name in names.split():
            try:
                look_up(f"{owner}.{name}")
            except AttributeError as error:
                shown = f"{owner.removesuffix('()')}.{name}".strip(".")
                found[shown] = page.REFUSED if f"`{shown}`, since" in str(error) else str(error)
    assert {name: what for name, what in found.items() if what} == page.listed("The SDK", by_parameter)


def test_an_unknown_name_is_an_attribute_error_that_names_it():
    assert not hasattr(sky, "global_user_state")
    with pytest.raises(AttributeError, match=r"no `Task\.sync_storage_mounts`"):
        sky.Task().sync_storage_mounts()


def test_keys_that_records_lack_are_exactly_those_that_the_manual_lists():
    found = {}
    for call, keys in surface.RECORDS.items():
        if lacking := set(keys.split()) - set(RECORD_OF[call].__struct_fields__):
            found[call] = lacking
    assert found == {
        call: set(re.findall("`(.*?)`", keys)) for (call,), keys, _ in page.rows("Keys of records")
    }


def test_statuses_that_are_never_given_are_exactly_those_that_the_manual_lists():
    givers = [text for name, text in source.files().items() if name.startswith(("control/", "state/"))]
    from_nodes = set(re.findall('"([A-Z_]+)"', source.files()["agent/jobs/job.py"]))
    never = set()
    for path, text in surface.STATUSES.items():
        kind = look_up(path)
        own = "\n".join(
            code.replace("Status.", f" {kind.__name__}.") if f"{kind.__name__} as Status" in code else code
            for code in givers
            if kind.__name__ in code
        )
        given = set(re.findall(rf"\b{kind.__name__}\.(\w+)", own) + re.findall('"([A-Z_]+)"', own))
        given |= from_nodes if kind is sky.JobStatus else set()
        for name in text.split():
            status = kind[name.rstrip("!")]
            assert status == status.name
            assert not hasattr(status, "is_terminal") or status.is_terminal() == name.endswith("!"), status
            never |= set() if status in given else {f"{kind.__name__}.{status}"}
    assert never == set(page.listed("Statuses", lambda names: [f"{names[0]}.{name}" for name in names[1:]]))


def test_exceptions_that_are_raised_are_exactly_those_that_the_manual_lists():
    used = set(re.findall(r"[ (]([A-Z]\w+)(?=[(),])", source.text_outside("errors.py", "exceptions.py")))
    raised = set()
    for base, names in surface.EXCEPTIONS.items():
        for name in names.split():
            kind = getattr(sky.exceptions, name)
            assert kind is getattr(sky.exceptions, name)
            assert issubclass(kind, AnyskyError)
            if kind.__name__ in used:
                raised.add(name)
                assert issubclass(kind, getattr(builtins, base, None) or getattr(sky.exceptions, base)), name
                assert type(error_from_code(kind.code, "", None)) is kind
    assert raised == set(page.listed("Exceptions"))
