"""`anysky api deploy`: a team's server on a machine that anysky itself rents."""

import time

import click

from anysky.api.protocol import DEFAULT_PORT
from anysky.cli import options
from anysky.cli.display.output import confirm, next_steps, note, success
from anysky.client.calls import reading, signing_in
from anysky.client.transport import endpoint
from anysky.client.transport.endpoint import Remote
from anysky.errors import AnyskyError, ApiServerConnectionError, NotAuthenticatedError

_START_SECONDS = 900


@click.command()
@click.option("--infra", required=True, help="Where, as for `launch`.")
@click.option(
    "-c", "--cluster", "name", default="anysky-server", show_default=True, help="The cluster's name."
)
@click.option(
    "--port",
    type=click.IntRange(1024, 65535),
    default=DEFAULT_PORT,
    show_default=True,
    help="The server's port.",
)
@click.option("--cpus", default="2+", show_default=True, help="The machine's vCPUs.")
@click.option("--memory", default="4+", show_default=True, help="The machine's memory, in GB.")
@options.yes_option
def deploy(infra: str, name: str, port: int, cpus: str, memory: str, yes: bool) -> None:
    """Put an always-on server on a small machine, and sign in. Run it again to upgrade or restart it."""
    from anysky.cli.display.plan_table import print_plan
    from anysky.client.calls import cluster_changes, planning
    from anysky.client.sdk import core
    from anysky.client.setup import team_server
    from anysky.spec.names import check_cluster_name
    from anysky.spec.sdk import Task

    check_cluster_name(name)
    keys, certificate = team_server.keys_for(name)
    with endpoint.talking_to(None), team_server.server_task(keys, infra, port, cpus, memory) as fields:
        task, there = Task.from_yaml_config(fields), reading.status([name])
        if not there:
            print_plan(planning.optimize(task, None, all_clouds=False), err=True)
        confirm(
            f"{'Restart the server on' if there else 'Launch'} {name}? It bills until it is taken down.", yes
        )
        if there and there[0].status == "UP":
            core.get(cluster_changes.cancel(name, (), True).request_id)
        job_id, _ = core.stream_and_get(core.launch(task, cluster_name=name))
        note("Installing and starting the server")
        remote = _await_server(
            name, job_id, port, Remote("", keys.first_token, keys.certificate, is_pinned=True)
        )
    try:
        signing_in.keep(remote, keys.first_token)
        success(f"The server is at {remote.url}, and you are signed in as admin")
    except NotAuthenticatedError:
        success(f"The server is at {remote.url}")
    next_steps(
        [
            ("anysky workspace credentials default --from-here CLOUD", "give it a cloud"),
            (
                f"anysky api login -e {remote.url} --pin {certificate}",
                "how others sign in, with a copy of that file",
            ),
            (f"anysky api logout; anysky down {name}", "end it, once its own clusters are down"),
        ]
    )


def _await_server(name: str, job_id: int | None, port: int, draft: Remote) -> Remote:
    deadline, hint = (
        time.monotonic() + _START_SECONDS,
        f"`anysky logs {name}` says why, and `anysky down {name}` ends it.",
    )
    while time.monotonic() < deadline:
        if any(job.job_id == job_id and job.status.is_terminal() for job in reading.queue(name)):
            raise AnyskyError("The server could not be installed.", hint)
        if address := reading.cluster(name).endpoints.get(port):
            remote = Remote(f"https://{address}", draft.token, draft.authority, is_pinned=True)
            try:
                signing_in.has_browser_sign_in(remote)
            except ApiServerConnectionError:
                continue
            return remote
        time.sleep(1)
    raise AnyskyError(f"The server did not answer within {_START_SECONDS} s.", hint)
