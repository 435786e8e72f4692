"""Makes a container the node, on the machine of any provider, when the task names an image."""

from collections.abc import Callable
from dataclasses import dataclass

from anysky.agent.containers.container import Order
from anysky.agent.containers.engine import EngineError
from anysky.agent.protocol.messages import Settings
from anysky.nodes.bootstrap import ask_agent
from anysky.nodes.containers import CONTAINER_FOLDER, container_site
from anysky.nodes.transport import Site, Unreachable
from anysky.providers.containers import blueprints, ecr, registry_logins
from anysky.providers.contract import GroupSpec, Node, Provider
from anysky.providers.errors import ProviderError, Scope
from anysky.spec.containers import container_image


class Unfit(Unreachable):
    """The machine answers, but cannot run the container. `error` decides where to try next."""

    def __init__(self, error: ProviderError) -> None:
        super().__init__(error.message, lasting=True)
        self.error = error


@dataclass(frozen=True)
class Container:
    site: Site
    options: list[str]  # that it was made with

    def adapt(self, settings: Settings) -> Settings:
        """Its environment is its image's, and it leaves the machine's power to its keeper."""
        adapted = settings.copy()
        adapted["environment"] = None
        if settings["ending"]["kind"] != "call":
            adapted["ending"] = {**settings["ending"], "kind": "exit"}
        adapted["members"] = [
            {**member, "cards": blueprints.as_seen_inside(member["cards"], self.options)}
            for member in settings["members"]
        ]
        return adapted


def needs_container(group: GroupSpec, host: Site) -> bool:
    """A provider that holds its nodes has made them from the image itself."""
    return not host.is_held and container_image(group.resources, group.offer.region) is not None


async def start_container(
    provider: Provider, group: GroupSpec, node: Node, host: Site, tell: Callable[[str, bool], None]
) -> Container:
    """It lasts as long as the pull, and every few seconds tells its news, and whether it is still at work."""
    order = _order(provider, group, node, host)
    login, no_token = registry_logins.login_of(group), None
    try:
        login = login or await ecr.login_for(group, provider.account, provider.context)
    except ProviderError as error:  # the machine may have the image, or a login of its own
        no_token = f"anysky could get no ECR token: {error.one_line}"
    request = {"order": order, "login": login, "heard": None}
    while True:
        status = await ask_agent(host, "container", f"nodes/{node.id}", request=request, depot=provider.depot)
        if failure := status.get("failure"):
            if no_token and failure["message"].startswith("cannot pull"):
                failure["hint"] = no_token
            # Another pool may do better, but another region would boot the same machine image.
            scope: Scope = "offer" if host.is_shared else "account"
            raise Unfit(blueprints.as_provider_error(EngineError(**failure), scope))
        tell(status["news"] or "starting the container", not status["ready"])
        if ready := status["ready"]:
            site = container_site(host.transport, ready["client"], order["blueprint"]["name"])
            return Container(site, ready["options"])
        request["heard"] = status["news"]


async def task_site(provider: Provider, group: GroupSpec, node: Node) -> Site:
    """Of a node that has been set up already: its container, if it has one."""
    site = await provider.site(group, node)
    if needs_container(group, site):
        return (await start_container(provider, group, node, site, lambda *_: None)).site
    return site


def _order(provider: Provider, group: GroupSpec, node: Node, host: Site) -> Order:
    own = blueprints.run_options(provider.account.config)
    options = [] if blueprints.sets_option(own, "--net", "--network") else ["--network=host"]
    options.append(f"--shm-size={int((group.offer.memory_gb or 16) * 1024 / 2)}m")  # as Linux sizes its own
    return {
        "blueprint": blueprints.blueprint(group, node.rank, node.id, options, own),
        "card_options": blueprints.card_options(list(node.cards or ()), own),
        "node_folder": f"{CONTAINER_FOLDER}/nodes/{node.id}",
        "shared_host": host.is_shared,
        "ending": provider.ending(group)["kind"],
        "may_release_itself": group.autostop is not None,
    }
