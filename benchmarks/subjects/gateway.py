"""wrk on one thread, against two nginx replicas that answer two bytes, all on loopback and sharing the cores.
Each figure is the median of 3 runs of 3 seconds, in which no request may fail. The added time is the median
of a second on one connection, less that of asking a replica itself. The tunnel leads to a node of `local`, so
it pays for the agent but not for SSH or a network, and its CPU time leaves the agent out. SkyPilot's balancer
runs by itself in its sandbox, with a fixed list of replicas, and for 15 seconds at 64 connections."""

import asyncio
import contextlib
import json
import re

import psutil

from anysky.gateway.contract import Route, Target
from anysky.gateway.handle import LocalGateway
from anysky.gateway.tickets import ticket_for
from anysky.spec.service import LoadBalancer, ReadinessProbe
from benchmarks import traffic
from benchmarks.measuring import MeasurementError
from benchmarks.report import Row
from benchmarks.tools import PEER_SCRIPT
from tests.gateway.lab import gateway_processes
from tests.providers.rigs import LocalRig

# The data plane, the replicas' address, and how many times SkyPilot's rate is the target.
SETUPS = {
    "Built-in gateway": ("builtin", "127.0.0.1", 10),
    "HAProxy": ("haproxy", "127.0.0.1", 100),
    "Built-in gateway through a tunnel": ("builtin", None, None),
    "HAProxy through a tunnel": ("haproxy", None, None),
}


class RateRow(Row):
    """Higher is better."""

    def cells(self):
        target = f"{self.times_better:g}x more" if self.times_better else ""
        if self.other is None:
            return self.name, f"{self.ours:,.0f}", "not run", "", target, ""
        result = ("met" if self.ours >= self.other * self.times_better else "**missed**") if target else ""
        other = f"{self.other:,.0f} ({self.other_name})"
        return self.name, f"{self.ours:,.0f}", other, f"{self.ours / self.other:.2f}x", target, result


def measure(ours, peer):
    home = ours.scratch / "gateway-home"
    home.mkdir(mode=0o700)
    *ports, proxy_port = traffic.free_ports(3)
    with traffic.replicas(home, ports):
        bare = traffic.figures(ports[0], []).median
        nginx = _nginx(home, ports, proxy_port)
        measured = _ours(home, ports)
    theirs = None
    if peer:
        text = peer.python(PEER_SCRIPT.with_name("load_balancer.py"), expect="measured ").text
        theirs = traffic.Figures(**json.loads(re.search("measured (.*)", text)[1]))

    for name, (*_, target) in SETUPS.items():
        rate = measured[name].rate
        yield RateRow(f"{name}: requests a second", rate, theirs and theirs.rate, times_better=target)
        if target:
            yield RateRow(f"{name}: requests a second", rate, nginx.rate, "nginx")
    for name, figures in measured.items():
        yield Row(f"{name}: CPU time a request", figures.cpu, theirs and theirs.cpu, unit="µs")
    for name, figures in measured.items():
        yield Row(f"{name}: time added", figures.median - bare, theirs and theirs.median - bare, unit="µs")
    added = measured["Built-in gateway"].median - bare
    yield Row("Built-in gateway: time added", added, 1000, "the target", "µs", within=1)


def _nginx(folder, ports, port):
    servers = " ".join(f"server 127.0.0.1:{each};" for each in ports)
    config = (
        f"upstream replicas {{ least_conn; {servers} keepalive 128; }} server {{ listen 127.0.0.1:{port};"
        " location / { proxy_pass http://replicas; proxy_http_version 1.1;"
        ' proxy_set_header Connection ""; } }'
    )
    with traffic.nginx(folder, config, port) as proxy:
        return traffic.figures(port, [psutil.Process(proxy.pid)])


def _ours(home, ports):
    measured, gateway = {}, LocalGateway(home)
    with contextlib.closing(LocalRig(home, None)) as rig, contextlib.ExitStack() as cleanup:
        cleanup.callback(lambda: rig.run(gateway.close()))
        cleanup.callback(lambda: rig.run(gateway.withdraw("bench")))
        group = rig.launch()
        ticket = ticket_for("local", rig.driver.account, group, rig.nodes(group)[0])
        usual = {"ticket": ticket, "probe": ReadinessProbe(), "takes_requests": True}
        for revision, (name, (plane, address, _)) in enumerate(SETUPS.items()):
            route = Route(
                service_id="bench",
                name="bench",
                revision=revision,
                host="127.0.0.1",
                port=None,
                data_plane=plane,
                policy="least_load",
                balancer=LoadBalancer(),
                targets=tuple(Target(replica_id=port, port=port, address=address, **usual) for port in ports),
            )
            port = rig.run(asyncio.wait_for(_serve(gateway, route), 60))
            measured[name] = traffic.figures(port, gateway_processes(home))
    return measured


async def _serve(gateway, route):
    while True:
        report = await gateway.publish(route)
        if report.error:
            raise MeasurementError(report.error)
        if all(target.is_healthy for target in report.targets.values()):
            await asyncio.sleep(1)  # until an HAProxy that was replaced has exited
            return report.port
        await asyncio.sleep(0.1)
