"""The small grammars: what stands in one field or flag."""

import contextlib
import math
import re
import string
from fractions import Fraction
from types import SimpleNamespace

import pytest
from hypothesis import example
from hypothesis import strategies as st

from anysky.cli.commands import managed_jobs
from anysky.errors import InvalidInputError, NotSupportedError
from anysky.nodes import ssh_dial
from anysky.planner.accelerators import canonical_name
from anysky.spec import units, variables
from anysky.spec.accelerators import parse_accelerator
from anysky.spec.env_files import parse_assignment
from anysky.spec.formats.pools import split_host
from anysky.spec.infra import parse_infra
from anysky.spec.resources import AcceleratorSpec
from anysky.storage import urls
from tests.fuzz.effort import fuzzed, mangled

SAMPLES = {
    units.parse_number: ("1_000.5", "-.5e3"),
    units.parse_integer: ("12", "1e3"),
    units.parse_duration: ("1h30m", "1.5 days", "90"),
    units.parse_idle_time: ("-1", "yes", "10m"),
    units.parse_deadline: ("2030-01-31T09:00Z", "0001-01-09", "9999-12-31 23:59:59.9+01:00", "36h"),
    units.parse_dollars: ("$1,250.50",),
    units.parse_size: ("100GB", "1.5 Ti"),
    units.parse_cpus: ("4+",),
    units.parse_memory: ("16GiB+", "4x"),
    units.parse_local_disk: ("nvme:1000+", "ssd"),
    units.parse_port_ranges: ("80, 8000-8010",),
    parse_accelerator: ("H100:8", "nvidia:80GB+:0.5"),
    parse_infra: ("aws/us-east-1/*", "k8s/arn:aws:eks/x", "ssh/lab"),
    parse_assignment: ("A=b=c", "PATH"),
    split_host: ("ssh://me@box:22", "[fe80::1%eth0]:22"),
    managed_jobs._moment: ("2026-01-31 14:30", "0001-01-09", "9999-12-31T23:59+01:00"),
    urls.split_name: ("bucket/a/b",),
}
NAMES = st.from_regex(r"[a-z][a-z0-9-]{0,8}", fullmatch=True)


@pytest.mark.parametrize("parse", SAMPLES, ids=lambda parse: parse.__name__)
def test_any_text_gives_a_finite_value_or_a_short_error(parse):
    @fuzzed(mangled(*SAMPLES[parse]))
    @example(" " * 5000 + "-1")
    @example("1\x1c")
    @example("A" * 5000)
    def check(text):
        try:
            value = parse(text)
        except InvalidInputError as error:
            assert 0 < len(error.message) < 1000
        else:
            assert not isinstance(value, float) or math.isfinite(value)

    assert all(parse(sample) is not None for sample in SAMPLES[parse])
    check()


@fuzzed(st.tuples(*[st.integers(0, 999)] * 4), st.sampled_from(["", " "]))
def test_a_duration_is_the_sum_of_its_parts(counts, gap):
    days, hours, minutes, seconds = counts
    text = gap.join(f"{count}{gap}{unit}" for count, unit in zip(counts, "dHms", strict=True))
    assert units.parse_duration(text) == ((days * 24 + hours) * 60 + minutes) * 60 + seconds


@fuzzed(st.integers(1, 10**6), st.sampled_from("KMGTP"), st.sampled_from(["", "B", "i", "iB"]))
def test_a_size_is_rounded_up_to_whole_gibibytes(count, letter, ending):
    exact = Fraction(count * 1024 ** ("KMGTP".index(letter) + 1), 1024**3)
    assert units.parse_size(f"{count}{letter}{ending}") == math.ceil(exact)


@fuzzed(st.lists(st.tuples(st.integers(1, 60), st.integers(0, 9)), min_size=1, max_size=6))
def test_merged_ports_are_the_same_ports_in_the_fewest_ranges(spans):
    merged = units.merge_ports(f"{first}-{first + more}" for first, more in spans)
    ranges = units.parse_port_ranges(",".join(merged))
    ports = {port for first, more in spans for port in range(first, first + more + 1)}
    assert [port for first, last in ranges for port in range(first, last + 1)] == sorted(ports)
    assert len(ranges) == sum(port - 1 not in ports for port in ports)


@fuzzed(NAMES, NAMES, st.integers(1, 65535))
def test_accelerators_places_and_hosts_are_read_as_written(first, second, number):
    assert parse_accelerator(f"{first}:{number}") == AcceleratorSpec(name=first, count=number)
    assert parse_infra(f"GCP/{first}/{second}") == ("gcp", first, second)
    assert parse_infra(f"k8s/{first}/{second}") == ("kubernetes", f"{first}/{second}", None)
    assert split_host(f"{first}@{second}:{number}") == (first, second, number)


def last_jump(chain):
    return ssh_dial._jump_target(ssh_dial.SshTarget(host="far", jump=chain), SimpleNamespace(tunnel=None))


@fuzzed(NAMES, NAMES, st.integers(1, 65535))
def test_a_chain_of_jump_hosts_is_read_from_its_end(user, host, port):
    hop = last_jump(f"first,[::1]:2,ssh://{user}@{host}:{port}")
    assert (hop.user, hop.host, hop.port, hop.jump) == (user, host, port, "first,[::1]:2")


@fuzzed(mangled("a,me@[::1]:22", "ssh://box:22"))
@example("box:" + "9" * 5000)
@example("box:65536")
@example("")
def test_any_jump_host_has_a_port_that_can_be_dialled_or_is_refused(chain):
    with contextlib.suppress(ssh_dial.Unreachable):
        hop = last_jump(chain)
        assert hop is None or (hop.port or 22) <= 65535


@fuzzed(mangled("NVIDIA A100-SXM4-80GB", "Tesla V100", "tpu-v5e-8"), st.none() | st.floats(0, 1e6))
def test_a_cards_name_does_not_depend_on_spaces_around_it(name, memory):
    assert canonical_name(f" {name} ", memory) == canonical_name(name, memory)


@fuzzed(st.lists(st.sampled_from(["$A", "${A}", "$B", "${B", "$AB", "$1", "a", "/", "{", "}"])).map("".join))
def test_variables_are_filled_in_once_as_string_templates_are(text):
    known = {"A": "$B", "B": r"\1"}
    assert variables.fill(text, known) == string.Template(text).safe_substitute(known)
    assert set(variables.names_in(text)) == set(string.Template(text).get_identifiers())


@fuzzed(
    mangled(
        "s3://bucket/a/b",
        "cos://us-east/bucket/a",
        "hf://datasets/me/set@refs%2Fpr%2F1/a",
        "https://account.blob.core.windows.net/box/a%20b",
        pieces=("%2F", "%00", "%ff", "//", "/./"),
    )
)
def test_a_buckets_url_survives_being_written_and_read_again(url):
    with contextlib.suppress(InvalidInputError, NotSupportedError):
        location = urls.parse_url(url)
        assert not re.search(r"(^|/)\.{0,2}(/|$)", location.path or "x")
        url = urls.url_of(location)
        try:
            assert urls.parse_url(url) == location
        except InvalidInputError:
            pytest.fail(f"{url} is refused")
