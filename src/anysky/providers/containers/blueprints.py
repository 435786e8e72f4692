"""What a node's container is made of, on whichever machine and engine it runs."""

import shlex
from collections.abc import Iterator, Sequence

from anysky.agent.containers.engine import Blueprint, EngineError
from anysky.agent.tools.root_scripts import FURNISH_CONTAINER
from anysky.nodes.containers import CONTAINER_FOLDER
from anysky.nodes.holder import holder_arguments
from anysky.providers.containers.registry_logins import named_image
from anysky.providers.contract import GroupSpec
from anysky.providers.errors import BadRequest, ProviderError, Scope
from anysky.spec.config import Config
from anysky.spec.containers import image_or_default

_FUSE = ("--device=/dev/fuse", "--cap-add=SYS_ADMIN", "--security-opt=apparmor=unconfined")


def run_options(config: Config) -> list[str]:
    return [word for text in config.get("docker.run_options", []) for word in shlex.split(text)]


def sets_option(options: Sequence[str], *names: str) -> bool:
    return any(word.partition("=")[0] in names and not word.endswith("=false") for word in options)


def sees_every_card(options: Sequence[str]) -> bool:
    """Then cards keep the host's numbers. Otherwise a container counts its own from 0."""
    return sets_option(options, "--privileged", "--gpus")


def as_seen_inside(cards: dict[str, float], options: Sequence[str]) -> dict[str, float]:
    if sees_every_card(options):
        return cards
    return {str(number): cards[index] for number, index in enumerate(sorted(cards, key=int))}


def card_options(cards: Sequence[str], options: Sequence[str]) -> list[str]:
    if sets_option(options, "--gpus"):
        return []
    if not cards:
        # CUDA images ask for every card, which an engine with NVIDIA's runtime as its default grants.
        return ["--env=NVIDIA_VISIBLE_DEVICES=void"]
    return [f'--gpus="device={",".join(sorted(cards, key=int))}"']


def container_name(group: str, rank: int) -> str:
    return f"anysky-{group}-{rank}"


def blueprint(group: GroupSpec, rank: int, node_id: str, options: Sequence[str], own: list[str]) -> Blueprint:
    """The user's `own` options come last, so they win."""
    fittings, region, named = group.fittings, group.offer.region, named_image(group)
    node_folder = f"{CONTAINER_FOLDER}/nodes/{node_id}"
    folders = [each for each in (*fittings.folders, *fittings.fuse_folders) if each.startswith("/")]
    return {
        "name": container_name(group.name, rank),
        "image": named or image_or_default(group.resources, region),
        "may_refresh": named is not None,
        "options": [*options, *_from_host(group), *own],
        "command": holder_arguments(node_folder, gives_up=group.autostop is not None),
        "furnishing": [FURNISH_CONTAINER, "sh", node_folder, *folders],
    }


def as_provider_error(error: EngineError, engine_scope: Scope) -> ProviderError:
    if error.blame == "engine":
        return ProviderError(str(error), error.hint, scope=engine_scope)
    return BadRequest(str(error), error.hint, scope="everywhere" if error.blame == "request" else "type")


def _from_host(group: GroupSpec) -> Iterator[str]:
    """All the folders and devices that a task has its container take from the host, but for its cards."""
    if group.fittings.fuse_folders:
        yield from _FUSE
    for volume in group.fittings.volumes:
        # Unlike --volume, this refuses a folder that is missing. Its value is a line of CSV.
        fields = ["type=bind", f"source={volume.on_host}", f"target={volume.in_container}"]
        quoted = ['"' + each.replace('"', '""') + '"' for each in fields]
        yield "--mount=" + ",".join(quoted + ["readonly"] * volume.read_only)
