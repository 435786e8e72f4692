"""One mount's rclone, against an S3 that answers as AWS does to a key for one path."""

import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from anysky.agent.buckets import lost_writes
from anysky.agent.buckets.mount import Mount
from tests.beds.stores import RCLONE, stores  # noqa: F401


def test_rclone_does_not_ask_whether_a_mounted_path_is_a_file(stores, tmp_path):  # noqa: F811
    """That is refused, and from 1.75 on rclone then takes an empty path for a file and does not mount it."""
    asked = []

    class Store(BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append("HEAD")
            self.send_error(403)

        def do_GET(self):
            asked.append("GET")
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>")

    with HTTPServer(("127.0.0.1", 0), Store) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        backend = {"type": "s3", "provider": "Other", "endpoint": f"http://127.0.0.1:{server.server_port}"}
        order = {"mode": "MOUNT", "grant": {"backend": backend, "root": "runs/run-7"}}
        try:
            asyncio.run(Mount(str(tmp_path), {"order": order}).check_access(str(RCLONE)))
        finally:
            server.shutdown()
    assert asked == ["GET"]


def test_a_failed_stream_is_read_once_and_forgiven_if_it_is_written_again(tmp_path):
    record = {"level": "error", "msg": "WriteFileHandle.New Rcat failed: denied", "object": "a/b"}
    (log := tmp_path / "log").write_text(json.dumps(record) + "\n" + json.dumps(record)[:60])
    failed, offset = lost_writes.failed_streams(str(log), 0)
    assert failed == {"a/b": "denied"}
    assert lost_writes.failed_streams(str(log), offset) == ({}, offset)

    outcomes = [("retried", "denied"), ("retried", ""), ("overwritten", ""), ("overwritten", "denied")]
    uploads = [{"name": name, "error": error, "checked": False, "dstFs": "b:"} for name, error in outcomes]
    download = {"name": "overwritten", "error": "", "checked": False}
    assert lost_writes.arrived([*uploads, download]) == {"retried"}
