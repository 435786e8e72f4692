"""Making, changing and deleting workspaces, and what users are told of them."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from anysky.api.team import DEFAULT_WORKSPACE, WorkspaceChange, WorkspaceInfo
from anysky.control.money import budget, quotas
from anysky.errors import InvalidInputError, NotFoundError
from anysky.spec.config import Config, checked_workspace
from anysky.spec.problems import did_you_mean
from anysky.spec.workspaces import check_workspace_name, in_workspace, user_name
from anysky.state import buckets, clusters, managed, pools, services, volumes
from anysky.state.database import Transaction
from anysky.state.scope import Scope
from anysky.state.team import secrets, workspaces
from anysky.state.team.workspaces import Workspace


def existing(tx: Transaction, name: str) -> Workspace:
    if (found := workspaces.find(tx, name)) is None:
        hint = did_you_mean(name, workspaces.every(tx)) or "`anysky workspace ls` lists them."
        raise NotFoundError(f"There is no workspace {name}.", hint)
    return found


def declare(tx: Transaction, declared: Mapping[str, dict[str, Any] | None]) -> None:
    """One that has left the config file stays as it was, so that a private one does not open by mistake."""
    known = workspaces.every(tx)
    for name in {*known, *declared}:
        before = known.get(name) or Workspace(name=name)
        after = replace(before, is_declared=name in declared)
        after = replace(after, settings=declared[name] or {}) if name in declared else after
        if after != known.get(name):
            workspaces.put(tx, after)


def create(tx: Transaction, name: str, change: WorkspaceChange) -> Workspace:
    check_workspace_name(name)
    if workspaces.find(tx, name) is not None:
        raise InvalidInputError(
            f"There is a workspace {name} already.", f"Change it with `anysky workspace set {name}`."
        )
    return apply(tx, Workspace(name=name), change)


def apply(tx: Transaction, workspace: Workspace, change: WorkspaceChange) -> Workspace:
    _refuse_if_declared(workspace)
    settings = (
        Config(workspace.settings).overlaid(checked_workspace(change.settings)).without(*change.unset).data
    )
    if change.add_users or change.remove_users:
        members = {*(settings.get("allowed_users") or ()), *map(user_name, change.add_users)}
        settings["allowed_users"] = sorted(members - set(map(user_name, change.remove_users)))
    workspaces.put(tx, changed := replace(workspace, settings=checked_workspace(settings)))
    return changed


def delete(tx: Transaction, name: str) -> None:
    _refuse_if_declared(existing(tx, name))
    if name == DEFAULT_WORKSPACE:
        raise InvalidInputError("The default workspace stays.", "To close it, make it private.")
    inside = tx.within(Scope(visible=frozenset([name])))
    for kind, found in (
        ("clusters", clusters.living),
        ("managed jobs", managed.unfinished),
        ("pools", pools.living),
        ("services", services.living),
        ("volumes", volumes.listed),
        ("buckets", buckets.every),
    ):
        if found(inside):
            raise InvalidInputError(f"Workspace {name} still has {kind}.", "Those must go first.")
    secrets.remove_all(tx, name)
    workspaces.remove(tx, name)


def info(tx: Transaction, workspace: Workspace, own: Config, credentials: list[str]) -> WorkspaceInfo:
    settings, spending = workspace.settings, budget.spending(tx, budget.Budget.of_workspace(workspace))
    return WorkspaceInfo(
        name=workspace.name,
        private=bool(settings.get("private")),
        allowed_users=list(settings.get("allowed_users") or ()),
        allowed_clouds=in_workspace(own, settings).get("allowed_clouds"),
        quota=quotas.limits_of(workspace),
        used=quotas.used(tx, workspace.name),
        hourly_cost=spending.hourly_cost,
        month_cost=spending.month_cost,
        hourly_budget=spending.hourly_budget,
        monthly_budget=spending.monthly_budget,
        credentials=["the server's own"] * bool(settings.get("server_credentials")) + credentials,
        is_in_config_file=workspace.is_declared,
        settings=settings if tx.scope.is_admin else None,
    )


def _refuse_if_declared(workspace: Workspace) -> None:
    if workspace.is_declared:
        hint = "Change it there, or take it out of there first."
        raise InvalidInputError(f"Workspace {workspace.name} is set in the server's config.yaml.", hint)
