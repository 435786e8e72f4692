"""Tokens, passwords, TLS, OpenID Connect and a trusted proxy, from the command line."""

import re
import sqlite3
import subprocess

import pytest

from tests.e2e.user import until
from tests.team import programs
from tests.team.company import certificate, request

PASSWORD = "correct horse battery"


@pytest.mark.long
def test_the_first_token_is_shown_once_and_the_server_stays_closed(company):
    company.start()
    server = company.server
    assert company.call("POST", "/status", {}, None)[0] == 401
    server("api", "stop")
    assert server("api", "start").stdout == ""
    server.kill_server()
    server("status")  # which starts it again, as the team's
    assert company.admin.json("api", "info")["user"]["role"] == "admin"
    assert company.call("POST", "/status", {}, None)[0] == 401
    for file in (each for each in server.state.rglob("*") if each.is_file()):
        assert company.token.encode() not in file.read_bytes(), file
    assert (company.admin.state / "client.json").stat().st_mode & 0o077 == 0
    assert "last administrator" in company.admin("users", "set", "admin", "--role", "user", expect=1).stderr

    server("api", "stop")
    server("api", "start", "--no-deploy")
    assert "Cannot reach" in company.admin("status", expect=1).stderr
    assert "could not be told" in company.admin("api", "logout").stderr


@pytest.mark.long
def test_passwords_over_tls(company):
    cert, key = certificate(company.server)
    company.url = company.url.replace("http", "https")
    company.start("--tls-cert", cert, "--tls-key", key, login=("--ca-file", cert))
    admin, ada = company.admin, company.computer("ada")
    assert "at least 12" in admin("users", "add", "ada", "--password", input="short", expect=1).stderr
    admin("users", "add", "Ada", "--password", input=f"{PASSWORD}\r\n")
    login = ("api", "login", "-e", company.url, "--user", "ADA")
    assert "not trusted" in ada(*login, input=PASSWORD, expect=1).stderr
    assert "not trusted" in ada(*login, "--pin", certificate(ada)[0], input=PASSWORD, expect=1).stderr
    assert "is wrong" in ada(*login, "--ca-file", cert, input="incorrect", expect=1).stderr
    assert "as ada (user)" in ada(*login, "--ca-file", cert, input=PASSWORD).stderr
    ada.launch("c", "true", infra="rented")
    assert ada("shell", "c", "echo over tls").stdout == "over tls\n"
    with sqlite3.connect(company.server.state / "state.db") as database:
        (stored,) = database.execute("SELECT password_hash FROM users WHERE name = 'ada'").fetchone()
    assert stored.startswith("$argon2id$")

    ada("users", "passwd", input=f"{PASSWORD}\n{PASSWORD}!\n")
    ada("api", "logout")
    assert [each["user_name"] for each in admin.json("tokens", "ls")] == ["admin"]
    ada("api", "login", "-e", company.url.replace("//", "//ada:correct%20horse%20battery!@"), "--pin", cert)
    assert "horse" not in (ada.state / "client.json").read_text()

    guess = {"user": "ada", "password": "guess"}
    assert until(lambda: company.call("POST", "/auth/password", guess, None)[0] == 429)
    assert "too many failed sign-ins" in ada(*login, input=f"{PASSWORD}!", expect=1).stderr
    outcomes = [each["outcome"] for each in admin.json("audit", "--user", "ada") if each["action"] == "login"]
    assert outcomes[:3] == ["not_authenticated", "accepted", "accepted"]


@pytest.mark.long
def test_a_service_accounts_token_expires_and_is_revoked_under_what_it_has_open(company):
    admin, robot = company.start().admin, company.computer("robot")
    admin("users", "add", "ci", "--service-account")
    brief, token = (
        admin.json("tokens", "create", "--user", "ci", "--expires", time) for time in ("2s", "1d")
    )
    robot.configure(api_server={"endpoint": company.url, "service_account_token": token["token"]})
    assert "needs the role admin" in robot("tokens", "create", expect=1).stderr
    robot.launch("c", "-d", "echo begun; sleep 600", infra="rented")
    following = robot.spawn("logs", "c")
    assert following.stdout.readline() == "begun\n"
    admin("tokens", "revoke", "-y", token["id"])
    assert "revoked" in following.communicate(timeout=60)[1]
    until(lambda: company.call("GET", "/info", token=brief["token"])[0] == 401)

    robot.environment["SKYPILOT_SERVICE_ACCOUNT_TOKEN"] = admin("tokens", "create", "--user", "ci").stdout
    assert robot.cluster("c")["user_name"] == "ci"
    admin("users", "set", "ci", "--disable")
    robot("status", expect=1)
    assert admin.cluster("c", "-u")["status"] == "UP"


@pytest.mark.long
def test_open_id_connect(company):
    def sign_in(name, *flags):
        login = (person := company.computer("person")).spawn(
            "api", "login", "-e", company.url, *flags, stdin=subprocess.PIPE
        )
        page = programs.browse(next(line for line in login.stderr if line.startswith("http")).strip(), name)
        return person, login, page

    with programs.open_id_provider(company.folder, f"{company.url}/api/v1/auth/callback") as issuer:
        auth = {"oidc": {"issuer": issuer, "client_id": "anysky", "client_secret": "s3cret: +/"}}
        company.start(auth=auth)
        assert "has no account" in sign_in("ada@example.com")[2]
        company.configure(auth={**auth, "allowed_domains": ["example.com"]}, rbac={"default_role": "viewer"})
        assert "has no account" in sign_in("eve@example.com.test")[2]
        assert "not verified" in sign_in("unverified@example.com")[2]

        ada, login, page = sign_in("Ada@example.com")
        assert "You are signed in" in page and login.wait(30) == 0
        assert ada.json("api", "info")["user"]["user_name"] == "ada@example.com"
        assert "needs the role user" in ada.launch("c", "true", infra="rented", expect=1).stderr

        bob, login, page = sign_in("bob@example.com", "--no-browser")
        code = re.search(r">([\w-]+)</textarea>", page)[1]
        stolen = company.call("POST", "/auth/code", {"code": code, "verifier": "another"}, None, 401)
        assert "another sign-in" in stolen["message"]
        assert "as bob@example.com (viewer)" in login.communicate(code, timeout=30)[1]
        assert "s3cret" not in bob("workspace", "info", "-o", "json").stdout


def test_a_proxys_word_counts_only_from_its_address(company):
    auth = {"proxy_header": "X-Auth-Request-Email", "trusted_proxies": ["192.0.2.0/24"]}
    company.start(auth=auth, rbac={"default_role": "user"})
    said = {"X_Auth_Request_Email": "ada@example.com", "X_Forwarded_For": "198.51.100.1, 192.0.2.7"}
    company.call("GET", "/info", token=None, expect=401, Anysky_Api="1-1", **said)
    company.configure(
        auth={**auth, "trusted_proxies": ["127.0.0.1", "192.0.2.7"]}, rbac={"default_role": "user"}
    )
    company.call("POST", "/tokens", {}, None, 403, **said)  # as another site could make a browser send
    assert (
        company.call("POST", "/tokens", {}, None, 200, Anysky_Api="1-1", **said)["user_name"]
        == "ada@example.com"
    )
    assert company.admin.json("audit")[-1]["address"] == "198.51.100.1"

    with programs.nginx(
        company.folder, [company.port], "proxy_set_header X-Auth-Request-Email bob@example.com;"
    ) as url:
        login = company.computer("bob").spawn("api", "login", "-e", url)
        programs.browse(next(line for line in login.stderr if line.startswith("http")).strip(), None)
        assert "as bob@example.com" in login.communicate(timeout=30)[1]
        assert b"<b>bob@example.com</b>" in request(url, "GET", "/dashboard/")[2]
        assert request(url, "GET", "/dashboard/", headers={"Host": "rebound.example"})[0] == 403
        for headers, status in (({}, 403), ({"Anysky-Key": "none"}, 200)):
            assert request(url, "POST", "/dashboard/do/tokens", {}, headers=headers)[0] == status
