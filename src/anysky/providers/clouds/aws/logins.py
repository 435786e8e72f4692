"""How the server logs in to a node: directly, through the user's proxy, or through Session Manager."""

import contextlib
import re
import shlex

from anysky.nodes.ssh_dial import SshTarget
from anysky.nodes.transport import Transport, Unreachable
from anysky.providers.clouds.aws.api import Region
from anysky.providers.clouds.aws.placement import Placed
from anysky.providers.contract import Account, GroupSpec, Node
from anysky.providers.errors import NotReached

_PROXIED_SECONDS = 30
_ADD_KEY = (
    "umask 077; keys=~/.ssh/authorized_keys; mkdir -p ~/.ssh && touch $keys && sed -i '/ anysky$/d' $keys && "
    """printf '\\n%s anysky\\n' "$0" >>$keys"""
)


def target(account: Account, group: GroupSpec, placed: Placed, node: Node) -> SshTarget:
    proxy = _proxy_command(placed, node)
    return SshTarget(
        host=node.address or "",
        user=placed.user,
        private_key=group.keys.ssh_private,
        host_key=placed.host_key,
        pin_name=f"aws:{node.id}",
        proxy_command=proxy,
        proxy_environment=tuple(sorted(account.variables.items())) if proxy else (),
        timeout=account.config.get("provision.ssh_timeout", _PROXIED_SECONDS if proxy else 10),
    )


def _proxy_command(placed: Placed, node: Node) -> str | None:
    if placed.ssm:
        session = ["aws", "ssm", "start-session", "--region", placed.region, "--target", node.id]
        return "exec " + shlex.join(
            [*session, "--document-name", "AWS-StartSSHSession", "--parameters", "portNumber=22"]
        )
    if placed.proxy_command is None:
        return None
    tokens = {"h": node.address or "", "n": node.address or "", "p": "22", "r": placed.user, "%": "%"}
    return re.sub("%([hnpr%])", lambda token: tokens[token[1]], placed.proxy_command)


async def lend_key(region: Region, group: GroupSpec, placed: Placed, node: Node) -> None:
    """EC2 Instance Connect makes the node accept the key for a minute."""
    key = {"InstanceOSUser": placed.user, "SSHPublicKey": group.keys.ssh_public}
    await region.call("SendSSHPublicKey", service="ec2-instance-connect", InstanceId=node.id, **key)


async def install_key(transport: Transport, group: GroupSpec, node: Node) -> None:
    try:
        process = await transport.start(["/bin/sh", "-c", _ADD_KEY, group.keys.ssh_public])
    except Unreachable as error:
        hint = "Its image must have EC2 Instance Connect, as the default ones do."
        raise NotReached(f"cannot log in to {node.id}: {error}", hint) from error
    with contextlib.closing(process):
        code, errors = await process.outcome()
    if code != 0:
        raise NotReached(f"cannot put a new key on {node.id}: {errors or 'the connection broke'}")
