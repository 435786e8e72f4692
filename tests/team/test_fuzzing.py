"""schemathesis sends each route what its OpenAPI document allows, and what it does not."""

import pytest

from tests.team import programs
from tests.team.fleet import Fleet


@pytest.mark.long
@pytest.mark.timeout(600)
@pytest.mark.parametrize(("database", "examples"), [("sqlite", 6), ("postgres", 12)])  # which refuses more
def test_no_call_is_answered_with_a_fault(request, database, examples, tmp_path):
    program = programs.installed("schemathesis", "bin", "schemathesis")
    # So that whatever it thinks of, the server has nothing to reach.
    closed = {"allowed_clouds": []}
    if database == "postgres":
        url, bucket = request.getfixturevalue("postgres"), request.getfixturevalue("stores").bucket()
        company = Fleet(request.getfixturevalue("company"), url, bucket, **closed).company
    else:
        company = request.getfixturevalue("company").start(api_server={"requests_per_second": 1000}, **closed)
    config = f'[headers]\nAuthorization = "Bearer {company.token}"\n'
    company.admin.write("schemathesis.toml", config.replace("[headers]\n", "headers = { ").rstrip() + " }\n")
    options = ("--checks", "not_a_server_error", "--phases", "fuzzing", "--mode", "all")
    options += (
        *("--max-examples", examples),
        "--generation-deterministic",
        "--suppress-health-check",
        "all",
        "--no-shrink",
        "--request-timeout",
        60,
    )
    fuzzing = company.admin.spawn("run", f"{company.url}/api/v1/openapi.json", *options, program=program)
    said = "".join(fuzzing.communicate(timeout=560))
    assert fuzzing.returncode == 0, said[-6000:]
    assert len(company.call("GET", "/audit?limit=0", expect=200)) > 100
