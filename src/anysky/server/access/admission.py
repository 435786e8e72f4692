"""Makes of a call's body what the server acts on: with the true caller, checked, and as the policy wants it.

Parts are found by their types, so that a new kind of call is covered without anyone thinking of it.
"""

import hashlib
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from anysky.api.buckets import BucketMount
from anysky.api.caller_variables import SHARES_SERVER, TENANT
from anysky.api.calls import Call, Caller, Upload
from anysky.api.managed import TaskWish
from anysky.api.plan_call import PlanCall
from anysky.control import held_secrets
from anysky.control.operations.launching import with_autostop
from anysky.server.access import tenancy
from anysky.server.access.visitors import Visitor
from anysky.server.assembly import Services
from anysky.spec.config import Config
from anysky.spec.storage import VolumeSpec
from anysky.spec.task import TaskSpec
from anysky.spec.workspaces import account_variables, in_workspace

Body = TypeVar("Body", bound=Call)


class Occasion(NamedTuple):
    action: str  # as a policy knows it
    target: str | None
    only_looks: bool


def shelf_of(visitor: Visitor) -> str:
    return hashlib.sha256(visitor.name.encode()).hexdigest()[:32] if visitor.is_remote else ""


def caller_for(services: Services, said: Caller) -> Caller:
    visitor, workspace = services.visitor, services.visitor.workspace
    if visitor.is_remote or workspace.sealed_credentials:
        variables = services.process_state.homes.variables(workspace)
    else:
        variables = {
            name: value for name, value in said.variables.items() if name not in (TENANT, SHARES_SERVER)
        }
        variables |= account_variables(workspace.settings)
    name = visitor.name if visitor.is_remote else said.user or visitor.name
    return Caller(name, variables, said.config, workspace.name)


async def admit(services: Services, body: Body, occasion: Occasion) -> Body:
    admission = _Admission(services, caller_for(services, body.caller), occasion)
    admitted: Body = await admission.of_call(body)
    return admitted


class _Admission:
    def __init__(self, services: Services, caller: Caller, occasion: Occasion) -> None:
        self._services = services
        self._visitor = services.visitor
        self._caller = caller
        self._occasion = occasion
        self._own = services.process_state.settings.last_good()
        self._policy: str | None = self._own.get("admin_policy")
        self._has_task = False

    async def of_call(self, body: Any) -> Any:
        caller, changes = self._caller, dict[str, Any]()
        self._check(caller.config)
        if isinstance(body, PlanCall):
            wishes = [
                TaskWish(task, body.configs.get(at, caller.config)) for at, task in enumerate(body.tasks)
            ]
            wishes = await self._of(wishes)
            configs = {at: each.config for at, each in enumerate(wishes)}
            return replace(body, caller=caller, tasks=[each.task for each in wishes], configs=configs)
        if isinstance(getattr(body, "task", None), TaskSpec):
            # So that a policy sees the autostop where a task file would have it.
            task = with_autostop(body.task, getattr(body, "autostop", None))
            wish = await self._of(TaskWish(task, caller.config))
            caller = replace(caller, config=wish.config)
            changes = {"task": wish.task, **({"autostop": None} if hasattr(body, "autostop") else {})}
        for name in body.__struct_fields__:
            if name not in ("caller", *changes):
                changes[name] = await self._of(getattr(body, name))
        is_judged = self._has_task or self._occasion.only_looks
        if self._policy and not is_judged and self._own.get("admin_policy_scope") == "all":
            await self._judged(TaskWish(TaskSpec(), caller.config))
        return replace(body, caller=caller, **changes)

    async def _of(self, part: Any) -> Any:
        is_remote = self._visitor.is_remote
        match part:
            case list():
                return [await self._of(each) for each in part]
            case TaskWish():
                return await self._of_wish(part)
            case Upload():
                return replace(part, shelf=shelf_of(self._visitor))
            case BucketMount() if is_remote:
                tenancy.check_mount(part, self._in_force)
            case VolumeSpec() if is_remote:
                tenancy.check_volume(part, self._visitor)
            case Struct():
                assert not isinstance(part, TaskSpec), "a task must come as `task`, or in a TaskWish"
        return part

    async def _of_wish(self, wish: TaskWish) -> TaskWish:
        self._has_task = True
        self._check(wish.config)
        if self._visitor.is_remote:
            tenancy.check_task(wish.task, self._visitor)
        wish = await self._judged(wish) if self._policy else wish
        task = wish.task
        if task.managed_secrets:
            world, caller = self._services.world, self._caller
            task = await world.database.view(lambda tx: held_secrets.filled_in(tx, world.vault, caller, task))
        return replace(
            wish, task=task, uploads=await self._of(wish.uploads), buckets=await self._of(wish.buckets)
        )

    async def _judged(self, wish: TaskWish) -> TaskWish:
        from anysky.server.access import policy
        from anysky.spec.sdk.policy import RequestOptions

        occasion, caller = self._occasion, replace(self._caller, config=wish.config)
        autostop = next((each.autostop for each in wish.task.resources if each.autostop), None)
        idle = autostop.idle_seconds / 60 if autostop and autostop.idle_seconds >= 0 else None
        options = RequestOptions(occasion.target, idle, bool(autostop and autostop.down), occasion.only_looks)
        config = self._services.intake.account(caller).config.overlaid({"active_workspace": caller.workspace})
        task, changes = await policy.judge(
            self._policy or "", wish.task, config, occasion.action, options, caller.user
        )
        return replace(wish, task=task, config=Config(wish.config).overlaid(changes).data)

    @property
    def _in_force(self) -> Config:
        return in_workspace(self._own, self._visitor.workspace.settings)

    def _check(self, config: dict[str, Any]) -> None:
        if self._visitor.is_remote and config:
            tenancy.check_config(config, self._in_force, self._visitor)
