"""What a node is told: its startup script, and where to hear of a preemption."""

import inspect
import json
import shlex
from collections.abc import Mapping

from anysky.agent.protocol.messages import NoticeSource
from anysky.providers.boot_script import boot_script
from anysky.providers.clouds.gcp import power_button
from anysky.providers.clouds.gcp.failures import Item
from anysky.providers.contract import GroupSpec

USER = "gcpuser"
METADATA_VARIABLE = "GCE_METADATA_HOST"
NOTICE_SECONDS = 120  # as asked for. A TPU cannot ask.
_TPU_NOTICE_SECONDS = 30
_POLL_SECONDS = 0.5
_BUTTON = "/usr/local/sbin/poweroff"  # before the system's own in PATH


def metadata_url(variables: Mapping[str, str]) -> str:
    return f"http://{variables.get(METADATA_VARIABLE) or '169.254.169.254'}/computeMetadata/v1"


def startup_script(group: GroupSpec, power_order: Item | None) -> tuple[str, str]:
    """And the public host key. Unlike user data it needs no cloud-init, but it runs at each boot."""
    once, host_key = boot_script(
        user=USER, login_key=group.keys.ssh_public, autostop=group.autostop is not None
    )
    button = f"rm -f {_BUTTON}"  # a copied disk may have one
    if power_order is not None:
        program = f"#!/usr/bin/env python3\n{inspect.getsource(power_button)}"
        button = (
            f"printf %s {shlex.quote(json.dumps(power_order))} >{power_button.ORDER}\n"
            f"mkdir -p /usr/local/sbin && printf %s {shlex.quote(program)} >{_BUTTON} && chmod 755 {_BUTTON}"
        )
    script = f"""#!/bin/sh
PATH=/usr/local/sbin:$PATH
if [ "$(cat /etc/anysky-group 2>/dev/null)" = {group.name} ]; then
  command -v cloud-init >/dev/null || /var/lib/cloud/scripts/per-boot/anysky-timer
  exit 0
fi
{button}
sh -s <<'ANYSKY_ONCE' && echo {group.name} >/etc/anysky-group
{{
{once}
}} </dev/null
ANYSKY_ONCE
"""
    return script, host_key


def notice_source(variables: Mapping[str, str], is_tpu: bool) -> NoticeSource:
    return {
        "poll": {
            "url": f"{metadata_url(variables)}/instance/preempted",
            "headers": {"Metadata-Flavor": "Google"},
            "token": None,
            "pattern": "TRUE",
            "every_seconds": _POLL_SECONDS,
        },
        "cause": f"GCP is taking the spot {'TPU' if is_tpu else 'machine'} back",
        "seconds": (_TPU_NOTICE_SECONDS if is_tpu else NOTICE_SECONDS) - _POLL_SECONDS,
    }
