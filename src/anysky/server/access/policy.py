"""Puts a request before the config's `admin_policy`. If that fails in any way, the request is refused."""

import asyncio
import importlib
import json
import logging
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import aiohttp
from msgspec.structs import replace

from anysky.errors import AnyskyError, UserRequestRejectedByPolicy
from anysky.spec.config import ABOUT_THE_SERVER, Config
from anysky.spec.sdk.policy import MutatedUserRequest, PolicyConfig, RequestOptions, User, UserRequest
from anysky.spec.sdk.unreading import task_from
from anysky.spec.task import TaskSpec

log = logging.getLogger(__name__)

_SECONDS = 30
_CHANGEABLE = (
    *("name", "num_nodes", "resources", "resources_ordered", "setup", "run", "envs", "volumes", "hooks"),
    *("max_duration", "max_cost", "managed_secrets"),
)
# A policy that hangs must not take the threads that the server needs.
_threads = ThreadPoolExecutor(8, "policy")


async def judge(
    policy: str, task: TaskSpec, config: Config, name: str, options: RequestOptions, user: str
) -> tuple[TaskSpec, dict[str, Any]]:
    """The task as the policy wants it, and its changes to the config."""
    shown = config.without(*ABOUT_THE_SERVER, "jobs.webhook")
    try:
        request = UserRequest(
            task_from(task), PolicyConfig(shown.data), name, options, False, User(user, user)
        )
        before = request.task._to_spec()
        async with asyncio.timeout(_SECONDS):
            is_url = policy.lower().startswith(("http://", "https://"))
            verdict = await (_ask_url if is_url else _ask_class)(policy, request)
        after = verdict.task._to_spec()
        changes = Config(_changes(shown.data, verdict.skypilot_config)).overlaid(after.config).data
        return _applied(task, before, after), changes
    except UserRequestRejectedByPolicy:
        raise
    except Exception as error:  # noqa: BLE001 - it is the administrator's code
        cause = error.message if isinstance(error, AnyskyError) else f"{type(error).__name__}: {error}"
        log.warning("the admin policy failed: %s", cause)
        raise UserRequestRejectedByPolicy(
            f"The request is refused, since the admin policy failed: {cause.rstrip(': ')}",
            "Tell an administrator.",
        ) from None


async def _ask_class(path: str, request: UserRequest) -> MutatedUserRequest:
    def ask() -> MutatedUserRequest:
        module, _, name = path.rpartition(".")
        decide = getattr(importlib.import_module(module), name).validate_and_mutate
        try:
            verdict: MutatedUserRequest = decide(request)
        except (Exception, SystemExit) as error:  # noqa: BLE001 - that is how a policy refuses
            raise _refusal(str(error) or type(error).__name__) from None
        return verdict

    return await asyncio.get_running_loop().run_in_executor(_threads, ask)


async def _ask_url(url: str, request: UserRequest) -> MutatedUserRequest:
    try:
        async with (
            aiohttp.ClientSession() as session,
            session.post(url, json=request.encode(), allow_redirects=False) as reply,
        ):
            text = await reply.text()
    except aiohttp.ClientError as error:
        raise AnyskyError(f"it does not answer ({type(error).__name__})") from None  # its URL may hold a key
    if reply.status == 400:
        raise _refusal(text)
    if reply.status != 200:
        raise AnyskyError(f"it answered with status {reply.status}")
    return MutatedUserRequest.decode(json.loads(text))


def _refusal(why: str) -> UserRequestRejectedByPolicy:
    return UserRequestRejectedByPolicy(f"The admin policy refuses the request: {why[:2000]}")


def _applied(task: TaskSpec, before: TaskSpec, after: TaskSpec) -> TaskSpec:
    """Only what the policy has changed, so that nothing else suffers from the way there and back."""
    differing = [name for name in task.__struct_fields__ if getattr(before, name) != getattr(after, name)]
    if fixed := set(differing) - {*_CHANGEABLE, "secrets", "config"}:
        raise AnyskyError(f"a policy cannot change a task's `{min(fixed)}`")
    secrets = {
        name: task.secrets[name] if before.secrets.get(name) == value else value
        for name, value in after.secrets.items()
    }
    changes = {name: getattr(after, name) for name in differing if name in _CHANGEABLE}
    if "managed_secrets" in changes:
        changes["managed_secrets"] = (*task.managed_secrets, *after.managed_secrets)
    return replace(task, secrets=secrets, **changes)


def _changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
    """As a layer, in which None unsets."""
    layer: dict[str, Any] = {}
    for key in {*before, *after}:
        old, new = before.get(key), after.get(key)
        if isinstance(old, dict) and isinstance(new or {}, dict):
            layer |= {key: inner} if (inner := _changes(old, new or {})) else {}
        elif old != new:
            layer[key] = new
    return layer
