"""What other programs print: nvidia-smi, Slurm, Kubernetes, rclone and Linux, and price lists' GpuInfo."""

import contextlib
import json
import math
import subprocess
from unittest import mock

from hypothesis import example
from hypothesis import strategies as st

from anysky.agent import hardware, processes
from anysky.agent.buckets import rclone
from anysky.catalog import quirks
from anysky.catalog.listings import Listing
from anysky.planner.markets import Machine
from anysky.providers.errors import NotReached
from anysky.providers.kubernetes.inventory import quantity
from anysky.providers.slurm import inventory, listing, placement
from anysky.providers.slurm.logins import cluster_aliases
from tests.fuzz.effort import fuzzed, mangled

PARTITIONS = (
    "PartitionName=p Default=YES MaxTime=1-00:00:00 GraceTime=0 State=UP TotalNodes=1\n"
    "NodeName=n CPUTot=8 RealMemory=2048 Gres=gpu:a100:4(S:0-1) GresUsed=gpu:a100:1(IDX:0) Partitions=p\n"
)
JOBS = (
    f"job:7|RUNNING|10|11|N/A|None|None|/home{placement.FOLDERS}g|\n"
    "now:12\nfolder:/f\nmarks/0.up:yes\nlog:x\n"
)


def nvidia_smi_prints(text):
    return mock.patch.object(subprocess, "run", return_value=subprocess.CompletedProcess([], 0, text, ""))


@fuzzed(st.lists(st.tuples(st.sampled_from(["L4", "A100, 80GB"]), st.integers(0, 10**6)), max_size=4))
def test_cards_are_read_as_nvidia_smi_lists_them(cards):
    with nvidia_smi_prints("".join(f"{n}, GPU-{n}, {name}, {mib}\n" for n, (name, mib) in enumerate(cards))):
        assert [(card["model"], card["memory_gb"] * 1024) for card in hardware.describe()["cards"]] == cards


@fuzzed(mangled("0, 17, 100, 23034\n1, [N/A], 0, [N/A]\n"))
@example(f"0, ², 1, {'9' * 5000}")
def test_nothing_that_nvidia_smi_prints_is_a_fault(text):
    with nvidia_smi_prints(text):
        assert all(card["memory_gb"] >= 0 for card in hardware.describe()["cards"])
        assert all(card["index"] == "0" for card in hardware.card_readings(["0"]))
        assert hardware.cards_at_work(["0", "absent"], 10) in (1, 2)


@fuzzed(mangled("{'Gpus': [{'Name': 'L4', 'Count': 2}], 'TotalGpuMemoryInMiB': 46068}"))
def test_any_gpu_info_leaves_the_machine_its_cards(gpu_info):
    machine = Machine(instance_type="2x-L4-8-1024", cpus=8, memory_gb=1, accelerator="L4", count=2)
    assert quirks._vast(Listing(machine, gpu_info)).count == 2


@fuzzed(
    st.integers(0, 10**9), st.sampled_from([("m", 1e-3), ("", 1), ("k", 1e3), ("Gi", 2**30), ("e3", 1e3)])
)
def test_a_kubernetes_quantity_is_its_number_times_its_unit(number, unit):
    assert math.isclose(quantity(f"{number}{unit[0]}"), number * unit[1])


@fuzzed(mangled("250m", "1.5Gi", "1e3"))
@example("1e999")
@example("1.2.3")
def test_any_quantity_is_finite(text):
    assert 0 <= quantity(text) < math.inf


@fuzzed(st.integers(0, 64), st.integers(0, 64))
def test_slurms_free_cards_are_those_not_used(total, used):
    text = PARTITIONS.replace("4(S:", f"{total}(S:").replace("1(IDX:", f"{used}(IDX:")
    assert inventory.read_partitions(text)[0].nodes[0].free_gpus == {"a100": max(0, total - used)}


@fuzzed(mangled(PARTITIONS))
@example(PARTITIONS.replace("TotalNodes=1", "TotalNodes=N/A"))
def test_any_answer_of_scontrol_gives_partitions_or_our_own_error(text):
    with contextlib.suppress(NotReached):
        for partition in inventory.read_partitions(text):
            assert placement._minutes(partition.time_limit) >= 0


@fuzzed(mangled(JOBS))
@example(JOBS)
@example("now:")
@example(JOBS.replace("|10|", "|²|"))
def test_any_answer_of_squeue_gives_jobs_or_our_own_error(text):
    with contextlib.suppress(NotReached):
        found = listing._parse(text)
        assert math.isfinite(found.now)
        assert text != JOBS or (found.jobs["g"].started_at, found.folders["/f"].marks) == (
            11,
            {"0.up": "yes"},
        )


@fuzzed(mangled('Host "a" b\n  ProxyJump me@jump:22\nHost jump\nhost=c # x\nHost *\n'))
def test_a_slurm_cluster_is_never_named_by_a_pattern(text):
    assert not {"*", "?", "!", "#"} & set("".join(cluster_aliases(text)))


@fuzzed(mangled(b'{"level": "error", "msg": "GET https://a/b?sig=hush failed"}', b"plain"))
@example(b'{"level": "error"}')
def test_any_line_of_rclones_log_gives_a_short_cause_or_none(line):
    assert len(rclone.cause_in(rclone.parse(line)) or "") <= rclone._LONGEST_CAUSE


@fuzzed(st.from_regex(r"[\w%&=./+-]+", fullmatch=True))
def test_no_query_of_a_url_reaches_rclones_cause(query):
    line = json.dumps({"level": "error", "msg": f'Get "https://a/b?{query}": refused'}).encode()
    assert rclone.cause_in(rclone.parse(line)) == 'Get "https://a/b": refused'


@fuzzed(mangled(b"bash", b"a) Z 1 (b"), st.integers(0, 2**22))
def test_a_process_cannot_hide_its_parent_behind_its_name(name, parent):
    stat = b"7 (%s) S %d" % (name, parent) + b" 1" * 48
    with mock.patch.multiple(processes, _pids=lambda: [7], _read=lambda _: stat):
        assert processes._parents() == {7: parent}
