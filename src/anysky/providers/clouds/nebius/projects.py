"""The tenant, and its projects. A project lies in one region."""

from dataclasses import dataclass
from typing import Any

from anysky.providers.clouds.nebius.credentials import Login
from anysky.providers.clouds.nebius.gateway import Message, Resource, listed
from anysky.providers.errors import BadRequest, CredentialsError
from anysky.providers.rest.api import Api, segment

_PROJECTS = "/iam/v1/projects"


class _Member(Message):
    tenant_id: str


class _User(Message):
    tenants: list[_Member] = []


class _Service(Message):
    info: Resource


class _Profile(Message):
    user_profile: _User | None = None
    service_account_profile: _Service | None = None


@dataclass(frozen=True)
class Tenant:
    id: str
    projects: dict[str, list[str]]  # by region. Machines are made in the first, and looked for in all.

    def projects_in(self, region: str | None) -> list[str]:
        if region not in self.projects:
            hint = f"Make one, or name it in `nebius.region_configs.{region}.project_id`."
            raise BadRequest(f"the tenant {self.id} has no project in {region}", hint, scope="region")
        return self.projects[region]


async def find_tenant(api: Api, login: Login, settings: dict[str, Any]) -> Tenant:
    profile = await api.get("/iam/v1/profiles", _Profile)
    service = profile.service_account_profile
    own_id = login.project or (service.info.metadata.parent_id if service else "")
    own = [await api.get(f"{_PROJECTS}/{segment(own_id)}", Resource)] if own_id.startswith("project-") else []
    known = [each.metadata.parent_id for each in own] or [own_id] * bool(own_id)
    known = known or [each.tenant_id for each in (profile.user_profile or _User()).tenants]
    tenant = settings.get("tenant_id") or login.tenant or (known[0] if len(known) == 1 else None)
    if not tenant:
        hint = f"Set `nebius.tenant_id` to one of {', '.join(known)}." if known else api.key_hint
        raise CredentialsError(f"these credentials belong to {len(known) or 'no'} tenants", hint)
    own = [each for each in own if each.metadata.parent_id == tenant]
    by_region = settings.get("region_configs") or {}
    named = {region: [each["project_id"]] for region, each in by_region.items() if each.get("project_id")}
    try:
        others = await listed(api, _PROJECTS, Resource, parentId=tenant)
    except CredentialsError:
        if not (own or named):
            raise
        others = []  # its role is in one project only
    projects: dict[str, list[str]] = {}
    for each in [*own, *sorted(others, key=lambda each: each.metadata.created)]:
        region = each.status.get("region") or each.spec.get("region")
        is_active = each.status.get("containerState", "ACTIVE") == "ACTIVE"
        if region and is_active and each.metadata.id not in projects.get(region, ()):
            projects.setdefault(region, []).append(each.metadata.id)
    return Tenant(tenant, projects | named)
