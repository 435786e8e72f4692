"""What the server sends elsewhere: jobs' logs, and usage events."""

import json

import boto3
import pytest
from google.protobuf import json_format
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from anysky.control.monitoring import log_shipping
from tests.beds import bed
from tests.e2e.user import until
from tests.team.listeners import listening

MOTO = "http://10.77.0.50:5000"
LINES = [*map(str, range(1, 12_001)), "no newline"]
PRINT = "seq 12000; echo; printf 'no newline'"


def test_logs_reach_cloudwatch(sky):
    bed.require("ec2")
    keys = {"aws_access_key_id": "testing", "aws_secret_access_key": "testing"}
    sky.environment |= {"AWS_ENDPOINT_URL": MOTO, **{name.upper(): value for name, value in keys.items()}}
    group = sky.folder.name
    sky.configure(
        logs={
            "store": "aws",
            "aws": {"region": "eu-west-1", "log_group_name": group, "additional_tags": {"a": "b"}},
        }
    )
    sky.launch("c", PRINT)
    sky("down", "-y", "c")
    logs = boto3.client("logs", endpoint_url=MOTO, region_name="eu-west-1", **keys)

    def arrived():
        if not logs.describe_log_groups(logGroupNamePrefix=group)["logGroups"]:
            return None
        pages = logs.get_paginator("filter_log_events").paginate(logGroupName=group)
        found = [json.loads(each["message"]) for page in pages for each in page["events"]]
        return len(found) >= len(LINES) and sorted(found, key=lambda each: each["offset"])

    entries = until(arrived)
    assert [each["log"] for each in entries] == LINES
    assert {"cluster": "c", "job_id": "1", "user": "tester", "a": "b"}.items() <= entries[0].items()


@pytest.mark.long
def test_logs_reach_cloud_logging_after_it_has_refused_and_the_server_has_died(sky):
    kept, is_open = {}, []

    def answer(body):
        kept.update({each["insertId"]: each["textPayload"] for each in body["entries"]} if is_open else {})
        return (200, {}) if is_open else (403, {"error": {"message": "denied"}})

    with listening(answer) as (url, calls):
        sky.environment |= {"CLOUDSDK_API_ENDPOINT_OVERRIDES_LOGGING": url, "STORAGE_EMULATOR_HOST": url}
        sky.configure(logs={"store": "gcp", "gcp": {"project_id": "p"}})
        sky.launch("c", PRINT)
        until(lambda: calls)
        sky.kill_server()
        is_open.append(True)
        sky("status")
        until(lambda: len(kept) == len(LINES))
    assert [text for _, text in sorted(kept.items())] == LINES
    assert (calls[-1][0], calls[-1][2]["logName"]) == ("/v2/entries:write", "projects/p/logs/anysky")


@given(st.lists(st.text("ab\n", max_size=9), max_size=6))
def test_no_line_is_lost_or_repeated_however_the_log_arrives(pieces):
    log, offset, lines = b"", 0, []
    for index, piece in enumerate([*pieces, ""]):
        log += piece.encode()
        found, offset = log_shipping.whole_lines(log[offset:], offset, is_last=index == len(pieces))
        lines += found
    assert [each.text for each in lines] == log.decode().split()
    assert all(log.startswith(each.text.encode(), each.offset) for each in lines)


def test_usage_events_go_only_where_the_config_says(sky):
    with listening() as (url, calls):
        sky.environment["OTEL_EXPORTER_OTLP_ENDPOINT"] = url
        sky.launch("private-name", "true")
        sky("api", "stop")
        assert not calls
        sky.configure(telemetry={"endpoint": url, "headers": {"X-Key": "k"}})
        sky("exec", "private-name", "echo private-script")
        sky("api", "stop")
    ((path, headers, body),) = calls
    (record,) = (
        json_format.ParseDict(body, ExportLogsServiceRequest()).resource_logs[0].scope_logs[0].log_records
    )
    assert (path, headers["X-Key"], record.event_name) == ("/v1/logs", "k", "anysky.exec")
    assert "private" not in json.dumps(body)
