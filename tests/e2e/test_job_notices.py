"""`event_callback` and the webhook."""

import http.server
import json
import threading

import pytest

from tests.e2e.user import until

TOKEN = "T0KEN-in-the-path"


@pytest.fixture
def receiver():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            status, body = server.status, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.posts.append((status, self.path, body))
            self.send_response(status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.posts = 503, []
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.long
def test_notices_are_given_in_order_hold_nothing_up_and_survive_the_server(sky, receiver):
    sky.configure(
        jobs={"webhook": f"http://127.0.0.1:{receiver.server_port}/{TOKEN}", "callback_timeout": "3s"}
    )
    calls = sky.folder / "calls"
    callback = (
        f"echo $JOB_ID $TASK_NAME $JOB_STATUS $CLUSTER_NAME $COLOUR >>{calls}; echo key $KEY\n"
        "[ $JOB_STATUS != STARTING ] || sleep 600"
    )
    task = sky.task(name="a<b", run="exit 4", event_callback=callback, envs={"COLOUR": "red"})
    said = sky(
        "jobs", "launch", "-y", "--infra", "local", "--secret", "KEY=hush-hush", task, expect=100
    ).stderr
    assert "event_callback` is" not in said
    assert "no effect" not in said

    def events():
        return sky("jobs", "logs", "--controller", expect=100).stdout

    until(lambda: "for FAILED has run" in (told := events()) and "it answered 503" in told)
    assert calls.read_text() == "".join(
        f"1 a<b {each} a-b-1 red\n" for each in ("STARTING", "RUNNING", "FAILED")
    )
    sky.kill_server()
    receiver.status = 200
    told = until(lambda: "The webhook was told" in (told := events()) and told)
    assert "for STARTING was ended after 3 s:\n    key <hidden>" in told

    assert len({body["id"] for _, _, body in receiver.posts}) == 1
    status, path, body = receiver.posts[-1]
    assert (status, path, body["job_id"], body["status"]) == (200, f"/{TOKEN}", 1, "FAILED")
    assert body["text"].startswith("Job 1 (a&lt;b) FAILED")
    assert body["tasks"][0]["exit_code"] == 4
    kept = b"".join(file.read_bytes() for file in (*sky.state.glob("state.db*"), sky.state / "server.log"))
    for secret in (TOKEN, "hush-hush"):
        assert secret.encode() not in kept + told.encode() + said.encode()
