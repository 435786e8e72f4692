"""Services from the command line, under load."""

# ruff: noqa: F811

import contextlib
import http.client
import os
import signal
import socket
import ssl
import sys
import urllib.request

import pytest

from tests.beds.ec2 import aws  # noqa: F401
from tests.beds.ec2_metadata import Metadata
from tests.e2e.aws_user import user  # noqa: F401
from tests.e2e.service_user import Service, parse
from tests.e2e.user import is_alive, until

pytestmark = pytest.mark.timeout(400)  # each replaces replicas several times over


@pytest.fixture
def web(sky):
    return Service(sky, "--infra", "local")


def heard_from(answers, condition):
    start = len(answers)
    until(lambda: any(map(condition, answers[start:])), 90)


@pytest.mark.long
def test_no_request_fails_through_scaling_updates_and_a_killed_server(sky, web):
    assert "while this computer sleeps" in web.up().stderr
    with web.traffic() as answers:
        assert web.settled(1) == [1]
        assert "no replica is restarted" in web.update(service={"replicas": 2}).stderr
        assert web.settled(2, version=2) == [1, 2]
        heard_from(answers, lambda each: each.replica_id == 2)
        assert len({each["port"] for each in web.info()["replicas"]} - {web.replica_port}) == 1

        web.update(word="two", service={"replicas": 2})
        heard_from(answers, lambda each: each.word == "two")
        sky.kill_server()
        heard_from(answers, lambda each: each.word == "two")
        assert sky.server_pid is None
        assert web.settled(2, version=3) == [3, 4]

        web.update("--mode", "blue_green", word="three", run="exit 3", service={"replicas": 2})
        until(lambda: "Version 4 does not start, so version 3 stays" in (web.info()["reason"] or ""), 90)
        assert (web.settled(2), web.info()["status"]) == ([3, 4], "READY")
        sky("serve", "down", "-y", "web", "--replica-id", 3)
        kept, replacement = web.settled(2, version=3)
        assert kept == 4 < replacement

        gate = sky.folder / "gate"
        late = f"mkdir {gate}.first || until [ -e {gate} ]; do sleep 0.1; done; exec python3 ~/replica.py"
        web.update("--mode", "blue_green", word="four", run=late, service={"replicas": 2})
        until(lambda: (5, "READY") in [(each["version"], each["status"]) for each in web.info()["replicas"]])
        assert {web.ask().word for _ in range(10)} == {"two"}
        assert "four" not in {each.word for each in answers}
        gate.touch()
        web.settled(2, version=5)

        sky("serve", "rollback", "-y", "web", "--to", 1)
        web.settled(1, version=6)
        assert web.ask().word == "one"
    assert "web" in sky("status").stdout
    assert sky("serve", "logs", "web", 1, "--no-follow").stdout == "listening\n"
    assert "exited with code 3" in sky("serve", "logs", "web", "--controller", "--no-follow").stdout
    sky("serve", "down", "-y", "web")
    assert (sky.json("serve", "status"), sky.node_folders()) == ([], [])
    with pytest.raises(ConnectionRefusedError):
        web.ask()


@pytest.mark.long
def test_a_killed_replica_fails_only_the_requests_inside_it(sky, web):
    probe = {"path": "/", "endpoint_probe_interval_seconds": 0.2, "consecutive_failure_threshold_timeout": 1}
    web.up(service={"replicas": 2, "readiness_probe": probe})
    web.settled(2)
    with web.open(lines=600) as doomed:
        victim = parse(doomed.readline().decode())
        os.kill(victim.pid, signal.SIGKILL)
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            doomed.read()
    with web.traffic() as answers:
        heard_from(answers, lambda each: each.replica_id == 3)
    (sky.folder / "sick-3").touch()
    until(lambda: "FAILED_PROBING" in [each["status"] for each in web.info()["replicas"]])
    assert web.settled(2) == [3 - victim.replica_id, 4]

    (gateway := sky.gateway_process()).kill()
    until(lambda: not is_alive(gateway.pid))
    until(lambda: _listens(web.port))
    assert web.ask().word == "one"
    assert web.settled(2) == [3 - victim.replica_id, 4]


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.long
def test_from_no_replica_the_first_request_is_held_and_load_adds_more(sky, web):
    policy = {"min_replicas": 0, "max_replicas": 2, "target_in_flight_per_replica": 0.01}
    web.up(service={"replica_policy": {**policy, "upscale_delay_seconds": 0}})
    assert (web.info()["status"], sky.node_folders()) == ("NO_REPLICA", [])
    assert web.ask().replica_id == 1
    with web.traffic() as answers:
        heard_from(answers, lambda each: each.replica_id == 2)
    assert web.info()["target_num_replicas"] == 2


def test_keys_and_tls_through_the_sdk(sky, web):
    subject = ("-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1")
    made = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-keyout", "k.pem", "-out", "c.pem")
    sky.run("openssl", "req", "-x509", "-nodes", *made, *subject)
    key = sky.folder / "k.pem"
    key.write_bytes(b"\xef\xbb\xbf" + key.read_bytes().replace(b"\n", b"\r\n"))
    service = {"api_keys": ["$KEY"], "tls": {"keyfile": "k.pem", "certfile": "c.pem"}}
    file = web.file(service=service, secrets={"KEY": "open-sesame"}, resources={"infra": "local"})
    code = f"print(sky.get(sky.serve.up(sky.Task.from_yaml({file!r}), 'web', port={web.port}))[1])"
    endpoint = sky.run(sys.executable, "-c", f"import anysky as sky; {code}").stdout.strip()

    def ask(**headers):
        trust = ssl.create_default_context(cafile=sky.folder / "c.pem")
        return urllib.request.urlopen(urllib.request.Request(endpoint, headers=headers), context=trust).read()

    assert ask(Authorization="Bearer open-sesame").startswith(b"one 1 ")
    with pytest.raises(urllib.error.HTTPError, match="401"):
        ask()
    saved = sky("serve", "logs", "web", "--sync-down").stdout.strip()
    assert sorted(os.listdir(saved)) == ["controller.log", "load_balancer.log", "replica-1.log"]
    files = [each for each in sky.state.rglob("*") if each.is_file() and "host" not in each.parts]
    assert [each for each in files if b"open-sesame" in each.read_bytes()] == []
    sky.run(sys.executable, "-c", "import anysky as sky; sky.get(sky.serve.down(all=True))")
    assert sky.node_folders() == []


@pytest.mark.long
def test_what_cannot_serve_is_refused_and_rents_nothing(sky, web):
    def refusal(*flags, **task):
        return web.up(*flags, expect=1, **task).stderr

    assert "has no `service`" in sky("serve", "up", "-y", sky.task(run="true"), expect=1).stderr
    assert "cannot have a `max_cost`" in refusal(max_cost=5)
    assert "cannot read no.pem" in refusal(service={"tls": {"keyfile": "no.pem", "certfile": "no.pem"}})
    policy = {"min_replicas": 1, "dynamic_ondemand_fallback": True}
    assert "use_spot" in refusal(service={"replica_policy": policy})
    with socket.create_server(("127.0.0.1", web.port)):
        assert str(web.port) in refusal()
    assert (sky.json("serve", "status"), sky.node_folders()) == ([], [])
    assert "no service named web" in sky("serve", "rollback", "-y", "web", expect=1).stderr

    web.up(run="sleep 60", service={"readiness_probe": {"path": "/", "initial_delay_seconds": 0}})
    assert "already a service" in refusal()
    info = until(lambda: (each := web.info())["status"] == "FAILED" and each, 90)
    assert [each["status"] for each in info["replicas"]] == ["FAILED_INITIAL_DELAY"] * 3
    assert "no earlier version" in sky("serve", "rollback", "-y", "web", expect=1).stderr
    until(lambda: not sky.node_folders())


@pytest.mark.parametrize("data_plane", ["builtin", "haproxy"])
def test_no_request_fails_when_a_spot_replica_gets_its_notice(user, data_plane):
    user.configure(serve={"data_plane": data_plane})
    with contextlib.closing(Metadata()) as metadata:
        user.environment |= metadata.variables
        web = Service(user, "--infra", "aws/us-east-1", "--use-spot")
        web.up(service={"replicas": 2})
        web.settled(2)
        first, second = web.info()["replicas"]
        assert first["infra"] != second["infra"]
        with web.traffic() as answers, web.open(lines=60) as long:
            victim = parse(long.readline().decode()).replica_id
            address = user.cluster(f"web-{victim}", f"web-{victim}")["head_ip"]
            metadata.give_notice(next(each for each in user.cloud.guests if each.public == address))
            assert long.read().count(b"\n") == 59
            assert web.settled(2) == [3 - victim, 3]
            heard_from(answers, lambda each: each.replica_id == 3)
        assert web.info()["replicas"][victim - 1]["status"] == "PREEMPTED"
        user("serve", "down", "-y", "web")
        assert user.cloud.leftovers() == []
