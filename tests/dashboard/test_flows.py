"""What people do in the dashboard."""

import re

import pytest
from playwright.sync_api import expect

from benchmarks.copies import multiply_managed_job
from tests.e2e.user import until
from tests.team import programs

pytestmark = pytest.mark.timeout(300)


@pytest.mark.long
def test_a_cluster_from_the_empty_page_to_its_deletion(sky, open_tab):
    sky.add_fake_gpus("NVIDIA L4", 1, 23034)
    tab = open_tab(sky)
    page = tab.page
    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="Skip to the content")).to_be_focused()
    page.get_by_role("link", name="Clusters").press("Enter")
    expect(page.locator(".empty code")).to_contain_text("anysky launch")
    sky.launch("dev", "-d", "--gpus", "L4", "sleep 600")
    tab.row("dev").get_by_role("link").click()
    tab.press("Cancel job 1", "Cancel")
    sky.await_job("dev", 1, "CANCELLED")
    tab.go("")
    expect(page.get_by_label("Needs attention")).to_contain_text("It holds GPUs, and runs no job.")

    tab.go("clusters")
    tab.press("Down dev", "Go back")
    page.get_by_role("button", name="Stop dev").press("Enter")
    assert tab.serious_findings() == [] and sky.cluster("dev")["status"] == "UP"
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(tab.row("dev")).to_contain_text("Stopped")
    tab.press("Start dev", "Start")
    expect(tab.row("dev").locator(".status")).to_have_text("Up")
    tab.press("Down dev", "Down")
    expect(page.locator(".empty")).to_be_visible()
    assert sky.json("status") == [] and sky.node_folders() == []
    assert tab.take_errors() == []

    sky.kill_server()
    expect(page.get_by_role("alert")).to_contain_text("The server is unreachable.")
    page.close()
    assert all("net::ERR_" in each for each in tab.take_errors())


@pytest.mark.long
def test_a_machine_with_no_record_needs_attention(sky, open_tab):
    sky.launch("forgotten", "true")
    sky.kill_server()
    for file in sky.state.glob("state.db*"):
        file.unlink()
    concern = open_tab(sky).page.get_by_label("Needs attention").locator("li")
    expect(concern).to_contain_text(re.compile("forgotten.*no record here.*anysky adopt.*Orphan", re.S))


@pytest.mark.long
def test_a_long_list_is_filtered_sorted_and_paged_by_its_url(sky, open_tab):
    sky("jobs", "launch", "-y", "-n", "sweep", "--infra", "local", "true")
    until(lambda: not sky.node_folders() and not sky.json("jobs", "queue", "--skip-finished"))
    sky("down", "-y", "sweep-1", expect=None)
    sky("api", "stop")
    multiply_managed_job(sky.state / "state.db", 120)
    tab = open_tab(sky)
    page, first = tab.page, tab.page.locator("#list tbody td").first
    tab.go("jobs")
    page.get_by_role("link", name="Next").click()
    expect(page.locator(".pager")).to_contain_text("51\N{EN DASH}100 of 120")
    expect(first).to_have_text("70")
    page.get_by_role("link", name="ID").click()
    expect(first).to_have_text("1")
    page.get_by_label("Filter").press_sequentially("SWE 11")
    expect(page.locator(".pager")).to_contain_text("11 in all")
    expect(page.get_by_label("Filter")).to_be_focused()
    page.reload()
    assert page.url.endswith("/jobs?sort=id&q=SWE+11") and first.inner_text() == "11"

    page.get_by_label("Filter").fill("")
    page.get_by_label("Status", exact=True).select_option("ACTIVE")
    expect(page.locator(".empty")).to_have_text("Nothing matches.")
    sky("jobs", "launch", "-y", "-d", "--infra", "local", "sleep 600")
    tab.press("Cancel job 121", "Cancel")
    until(lambda: sky.json("jobs", "queue")[0]["status"] == "CANCELLED")


@pytest.mark.long
def test_a_log_of_a_million_lines_is_followed_searched_and_downloaded(sky, open_tab):
    gate = sky.folder / "gate"
    last = r"printf '\033[31mred\033[0m\n1%%\r50%%\r100%%\n\377 end'"
    sky.launch("c", "-d", f"seq 1000000; until [ -e {gate} ]; do sleep 0.1; done; {last}")
    tab = open_tab(sky)
    tab.go("clusters/c/jobs/1")
    page, rows = tab.page, tab.page.locator(".lines > div")
    expect(page.locator("output")).to_have_text("1,000,000 lines · live")
    gate.touch()
    expect(page.locator("output")).to_have_text("1,000,003 lines")
    assert rows.all_inner_texts()[-4:] == ["1000000", "red", "100%", "\N{REPLACEMENT CHARACTER} end"]
    page.locator(".screen").evaluate("screen => screen.scrollTop = screen.scrollHeight / 2")
    expect(rows.first).to_have_text(re.compile(r"^500\d{3}$"))
    assert rows.count() == 20
    page.get_by_label("Search the log").fill("77777")
    expect(page.locator("output")).to_have_text("1 of 19")
    page.keyboard.press("Enter")
    expect(page.locator(".current")).to_have_text("177777")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert download.value.suggested_filename == "c-1.log"
    assert download.value.path().read_bytes() == sky("logs", "c", "1", text=False).stdout


@pytest.mark.long
def test_the_config_is_saved_only_when_it_is_valid(sky, open_tab):
    (file := sky.state / "config.yaml").write_text("# ours\njobs:\n  webhook: http://127.0.0.1:1/key\n")
    tab = open_tab(sky)
    tab.go("config")
    editor, save, before = (
        tab.page.locator("textarea"),
        tab.page.get_by_role("button", name="save"),
        file.read_text(),
    )
    shown = editor.input_value()
    editor.fill(f"{shown}budget:\n  monthy: 5\n")
    save.click()
    expect(tab.page.locator("[data-problem]")).to_contain_text(re.compile("config.yaml:5.*monthly", re.S))
    assert file.read_text() == before
    editor.fill(f"{shown}budget:\n  monthly: 5\n")
    save.click()
    expect(tab.page.get_by_role("status")).to_have_text("The config is saved.")
    assert file.read_text() == f"{before}budget:\n  monthly: 5\n"
    file.write_text("# someone else's change\n")
    save.click()
    expect(tab.page.locator("[data-problem]")).to_contain_text("has changed since")
    assert [error[-17:] for error in tab.take_errors()] == ["400 (Bad Request)", "of 409 (Conflict)"]


@pytest.mark.long
def test_a_team_signs_in_and_each_sees_what_their_role_allows(company, open_tab):
    callback = f"{company.url}/api/v1/auth/callback"
    with programs.open_id_provider(company.folder, callback) as issuer:
        oidc = {"issuer": issuer, "client_id": "anysky", "client_secret": "s3cret: +/"}
        company.start(auth={"oidc": oidc}, rbac={"default_role": "viewer"})
        company.hire("ada").launch("hers", "echo private-script", infra="rented")
        guest = open_tab(company.url)
        assert guest.serious_findings() == []
        guest.page.get_by_role("link", name="your organization").click()
        guest.page.locator("[name=login]").fill("guest@example.com")
        guest.page.locator("[name=password]").fill("any")
        guest.page.locator("[type=submit]").click()
        guest.page.get_by_role("button", name="Continue").click()
        expect(guest.page.locator(".who")).to_contain_text("guest@example.com · viewer")
    guest.take_errors()  # those of the provider's pages
    guest.go("clusters/hers")
    expect(guest.page.get_by_label("Task file")).to_contain_text("Only its owner")
    assert (
        guest.page.locator("main [data-call]").count()
        == guest.page.get_by_role("link", name="Users").count()
        == 0
    )

    admin = open_tab(company.admin)
    admin.go("users")
    admin.page.get_by_label("user\N{RIGHT SINGLE QUOTATION MARK}s name").fill("bob")
    admin.page.get_by_label("password").fill("a long password")
    admin.page.get_by_role("button", name="Add user").click()
    admin.press("Make bob an admin", "Make admin")
    expect(admin.row("bob").locator("td").nth(1)).to_have_text("admin")
    assert admin.serious_findings() == []
    admin.press("Disable guest@example.com", "Disable")
    expect(guest.page.locator("h1")).to_have_text("Sign in to anysky")

    page = guest.page
    for password in ("a wrong password", "a long password"):
        page.get_by_label("Name").fill("bob")
        page.get_by_label("Password").fill(password)
        page.get_by_role("button", name="Sign in").click()
    page.get_by_role("link", name="Tokens").click()
    page.get_by_label("What the new token is for").fill("ci")
    page.keyboard.press("Enter")
    expect(page.locator("#ask-text")).to_contain_text("anysky_")
    assert (
        company.call("GET", "/auth/identity", token=page.locator("#ask-text").inner_text(), expect=200)[
            "user_name"
        ]
        == "bob"
    )
    guest.go("clusters")
    guest.press("Down hers", "Down")
    expect(page.locator(".empty")).to_be_visible()
    admin.go("audit?q=bob+down")
    expect(admin.row("hers")).to_contain_text("Accepted")
    page.get_by_role("button", name="Sign out").click()
    expect(page.locator("h1")).to_have_text("Sign in to anysky")
    assert [
        each["purpose"] for each in company.call("GET", "/tokens", expect=200) if each["user_name"] == "bob"
    ] == ["ci"]
    assert all("401" in each for each in guest.take_errors())
