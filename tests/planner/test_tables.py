"""What `plan` and `gpus list` print."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from anysky.api.accelerators import AcceleratorListing
from anysky.api.plans import Plan
from anysky.catalog.starter import starter_table
from anysky.cli.commands import gpus
from anysky.cli.display.plan_table import print_plan
from anysky.planner.listing import list_accelerators
from tests.planner.sample_markets import ALPHA, BETA, CLOUDS, cloud, host, local, machine, plan, ssh


@pytest.fixture
def printed(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")

    def printed(*tasks, notes=(), total_cost=None, err=False):
        print_plan(Plan(tasks=list(tasks), total_cost=total_cost, notes=list(notes)), err=err)
        return capsys.readouterr()

    return printed


def words(text):
    return [line.split() for line in text.splitlines()]


def test_the_docs_show_what_is_printed(printed):
    markets = [each.prices.market(name) for name, each in starter_table().items()]
    docs = (Path(__file__).parents[2] / "docs" / "planning.md").read_text()
    for found in (plan(markets, "H100:8"), plan(markets, "H100:4", cloud="aws")):
        assert printed(found).out in docs


def test_notes_and_a_launchs_plan_go_to_standard_error(printed):
    out, err = printed(plan(CLOUDS), notes=["Old prices."])
    assert "Old prices." in err
    assert "Old prices." not in out
    assert printed(plan(CLOUDS), err=True).out == ""


def test_spot_doubts_and_totals_are_shown(printed):
    doubted = cloud("gamma", machine("m", 8, 32, at={"r": (1, 0.0312)}, caveat="may be in euros"))
    out = printed(plan([doubted], use_spot=True), plan(CLOUDS), total_cost=0.4312).out
    assert ["*", "gamma", "0.0312", "?", "spot", "8", "32", "r", "m"] in words(out)
    assert "? gamma: may be in euros." in out
    assert "All 2 tasks together: $0.4312 an hour." in out


def test_a_plan_on_hosts_has_no_empty_columns(printed):
    out = printed(plan([local()], cloud="local", nodes=2)).out
    assert ["CLOUD", "$/HOUR", "vCPUs", "RAM", "GB"] in words(out)
    assert "* Chosen: local, at no cost." in out


@pytest.fixture
def run(monkeypatch):
    markets = [replace(ALPHA, name="aws"), replace(BETA, name="gcp"), ssh(host("rig", free=(1, 0.5)))]

    def listing(query, config_flags):
        return AcceleratorListing(offers=list_accelerators(markets, query), notes=["Old prices."])

    monkeypatch.setattr(gpus, "accelerator_listing", listing)
    return lambda *args, command=gpus.list_gpus: CliRunner().invoke(command, args)


def test_gpus_list_sums_up_each_model(run):
    lines = words(run().stdout)
    assert ["H100", "1.5", "of", "2", "80", "ssh/lab", "rig", "32", "128"] in lines
    assert ["H100", "80", "2.38", "gcp", "2", "1,", "8"] in lines


def test_gpus_list_of_one_model_shows_machines(run):
    expected = ["H100:8", "80", "aws", "55.00", "20.00", "192", "2048", "us-east", "h100x8"]
    assert words(run("h100:8", "--infra", "AWS/us-east").stdout)[1:] == [expected]
    assert words(run("nvidia:80GB:8", "--cloud", "aws", command=gpus.show_gpus).stdout)[1:] == [expected]


def test_gpus_list_as_json_is_keyed_by_model(run):
    result = run("T4", "-o", "json")
    [offer] = json.loads(result.stdout)["T4"]
    assert (offer["accelerator_count"], offer["price"], offer["device_memory"]) == (1, 0.35, 16)
    assert "Old prices." in result.stderr


def test_infra_excludes_the_older_flags(run):
    assert run("--infra", "aws", "--region", "us-east").exit_code == 2
