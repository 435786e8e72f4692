"""What all drivers share: key files, HTTP, tokens, and the check of a fake against its contract."""

import asyncio
import email.message
import email.utils
import json
import time

import pytest

from anysky.agent.ending import release_call
from anysky.providers.batching import Lane
from anysky.providers.errors import (
    BadRequest,
    CredentialsError,
    NotReached,
    NotSetUp,
    RateLimited,
    UnknownOutcome,
)
from anysky.providers.key_files import KeyFiles
from anysky.providers.rest import wire
from anysky.providers.rest.api import Api, Pace
from anysky.providers.rest.paging import all_pages
from anysky.providers.rest.signing import KeptToken, Key, Token, Tokens
from anysky.spec.cloud import Cloud
from tests.clouds.kit.contract import Contract, OpenApi
from tests.clouds.kit.fake import Answer, Call, FakeCloud, route

CLOUD = Cloud("acme", "Acme", (), key_files=("~/key",), set_up="Put it in ~/key.")


class Anything(Contract):
    def check_request(self, *_):
        return []

    check_reply = check_request


class Echo(FakeCloud):
    contract = Anything

    def refusal(self, kind, call):
        return Answer(401, {"message": f"{call.headers['Authorization']}\x1b[2J\nis wrong"})

    def is_authorized(self, call):
        return call.path == "/token" or super().is_authorized(call)

    @route("GET", "/thing")
    @route("PUT", "/thing")
    @route("DELETE", "/thing/{id}")
    def thing(self, call, id=None):
        return {"size": 1}

    @route("GET", "/token")
    def token(self, call):
        return {"access_token": self.key}


@pytest.fixture
def server():
    made = Echo()
    yield made
    made.close()


def send(server, method="GET", path="/thing", signer=None, url=None, variables=None):
    async def call():
        pace = Pace(Lane(width=4, per_second=1000, burst=10), haste=1000)
        signed = signer or Key(server.key)
        api = Api(title="Acme", url=url or server.url, signer=signed, pace=pace, variables=variables or {})
        return await api.call(method, path, dict[str, int])

    return asyncio.run(call())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("text", "source"),
    [
        (" k=1 \n", ("plain",)),
        ("# mine\nexport API_KEY = 'k=1'\n", ("ini", "api_key")),
        ("[Work]\napi_key: k=1\n", ("ini", "Work", "api_key")),
        ('[a]\nkey = "k=1"\n', ("toml", "a", "key")),
        ("a:\n  key: k=1\n", ("yaml", "a", "key")),
        ('{"key":\n"k=1"}', ("json", "key")),
    ],
)
def test_a_key_is_read_however_its_file_was_saved(tmp_path, text, source, encoding):
    (tmp_path / "key").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert KeyFiles(CLOUD, {"HOME": str(tmp_path)}).require("key", "UNSET", ("~/key", *source)) == "k=1"


@pytest.mark.parametrize(
    ("text", "format", "error", "said"),
    [
        (None, "json", NotSetUp, "no credentials were found"),
        ("", "json", NotSetUp, "~/key has no key"),
        ('{"key": hush', "json", CredentialsError, "~/key is not valid JSON"),
        ("key: [hush", "yaml", CredentialsError, "~/key is not valid YAML"),
        ('{"key": "hush\\nX-Other: 1"}', "json", CredentialsError, "line break"),
    ],
)
def test_a_bad_key_file_is_named_and_never_quoted(tmp_path, text, format, error, said):
    if text is not None:
        (tmp_path / "key").write_text(text)
    with pytest.raises(error, match=said) as raised:
        KeyFiles(CLOUD, {"HOME": str(tmp_path)}).require("key", ("~/key", format, "key"))
    assert "hush" not in str(raised.value) and raised.value.hint == CLOUD.set_up


def test_only_a_read_is_sent_again_and_only_a_call_that_left_is_in_doubt(server):
    server.fail("thing", "dropped", times=2)
    assert send(server) == {"size": 1} and server.count("thing") == 3
    server.fail("thing", "dropped")
    with pytest.raises(UnknownOutcome):
        send(server, "PUT")
    assert server.count("thing") == 4
    server.go_offline()
    with pytest.raises(NotReached, match="refused"):
        send(server, "PUT")


def test_a_key_is_in_no_error_and_goes_to_no_other_host(server):
    with pytest.raises(CredentialsError) as refused:
        send(server, signer=Key("hush"))
    assert refused.value.message == "Acme refused the credentials: Bearer [hidden][2J is wrong"
    other = Echo()
    server.fail("thing", Answer(307, "", {"Location": f"{other.url}/thing"}))
    for method, path in (("PUT", "/thing"), ("GET", f"{other.url}/thing")):
        with pytest.raises(UnknownOutcome):
            send(server, method, path)
    other.close()
    assert other.calls == []


def test_a_reply_that_is_too_large_or_of_another_shape_is_an_error(server, monkeypatch):
    server.fail("thing", Answer(200, {"size": "hush"}))
    with pytest.raises(NotReached, match="cannot read") as raised:
        send(server)
    assert "hush" not in str(raised.value)
    server.fail("thing", Answer(422, {"detail": [{"msg": "too big"}]}))
    with pytest.raises(BadRequest, match="too big"):
        send(server)
    monkeypatch.setattr(wire, "MOST_REPLY_BYTES", 5)
    with pytest.raises(NotReached, match="is over"):
        send(server)


def test_retry_after_holds_every_call_of_the_account(server):
    async def twice():
        pace = Pace(Lane(width=1, per_second=1000, burst=10))
        api = Api(title="Acme", url=server.url, signer=Key(server.key), pace=pace, variables={})
        return [(await asyncio.gather(api.send("GET", "/thing"), return_exceptions=True))[0] for _ in "12"]

    later = email.utils.formatdate(time.time() + 600, usegmt=True)
    server.fail("thing", Answer(429, "slow down", {"Retry-After": later}))
    errors = asyncio.run(twice())
    assert all(isinstance(each, RateLimited) and 500 < each.retry_after <= 600 for each in errors)
    assert server.count("thing") == 1


def test_the_callers_proxy_is_used_unless_the_host_is_spared(server):
    gone = Echo()
    gone.close()
    url = gone.url.replace("http:", "https:")
    variables = {"HTTPS_PROXY": server.url.replace("//", "//me:hush@")}
    with pytest.raises(NotReached, match="the proxy answered 501") as raised:
        send(server, "PUT", url=url, variables=variables)
    assert "hush" not in str(raised.value)
    with pytest.raises(NotReached, match="refused"):
        send(server, "PUT", url=url, variables={**variables, "NO_PROXY": "localhost, 127.0.0.1"})


def test_an_endpoint_in_the_clear_must_be_private():
    assert wire.checked_endpoint(" http://127.0.0.1:1/ ", "X") == "http://127.0.0.1:1"
    for url in (
        "http://example.invalid",
        "example.invalid",
        "https://",
        "https://a:b",
        "https://me:pw@a.invalid",
    ):
        with pytest.raises(CredentialsError, match="X is not an address"):
            wire.checked_endpoint(url, "X")


def test_a_token_is_kept_until_it_is_refused(server):
    fetched = []

    async def fetch():
        fetched.append(server.key)
        return Token(server.key, 3600)

    tokens = Tokens(KeptToken(), fetch)
    assert send(server, signer=tokens) == send(server, signer=tokens) and len(fetched) == 1
    server.key = "renewed"
    assert send(server, "PUT", signer=tokens) and len(fetched) == 2


def test_pages_that_go_round_are_an_error():
    async def read(cursor):
        return [cursor], {"": "a", "a": "b", "b": "a"}[cursor]

    with pytest.raises(NotReached):
        asyncio.run(all_pages(read, ""))


def test_a_node_releases_itself_with_a_token_or_a_key_of_its_own(server, monkeypatch):
    call = {"method": "DELETE", "url": server.url + "/thing/${NODE_ID}"}
    token = {"method": "GET", "url": f"{server.url}/token", "headers": {}, "field": "access_token"}
    release_call.make({**call, "headers": {"Authorization": "Bearer ${TOKEN}"}, "token": token}, "n1")
    own = {**call, "headers": {"Authorization": "Bearer ${env:ACME_POD_KEY}"}}
    monkeypatch.setenv("ACME_POD_KEY", server.key)
    release_call.make(own, "n2")
    assert [each.path for each in server.calls if each.does == "thing"] == ["/thing/n1", "/thing/n2"]
    monkeypatch.setenv("ACME_POD_KEY", "hush")
    with pytest.raises(OSError, match=r"answered 401$"):
        release_call.make(own, "n3")


THING = {
    "type": "object",
    "required": ["id", "size"],
    "properties": {
        "id": {"type": "string", "readOnly": True},
        "size": {"type": "integer", "minimum": 0, "exclusiveMinimum": True},
        "note": {"type": "string", "nullable": True},
        "parts": {"type": "array", "items": {"$ref": "#/definitions/Thing"}},
    },
}
REFERENCE = {"schema": {"$ref": "#/definitions/Thing"}}
CONTENT = {"content": {"application/json": REFERENCE}}
OPERATIONS = {
    "openapi": {
        "parameters": [{"name": "n", "in": "query", "required": True, "schema": {"type": "integer"}}],
        "requestBody": {"required": True, **CONTENT},
        "responses": {"200": CONTENT},
    },
    "swagger": {
        "parameters": [
            {"name": "n", "in": "query", "required": True, "type": "integer"},
            {"name": "body", "in": "body", "required": True, **REFERENCE},
        ],
        "responses": {200: REFERENCE},
    },
}


@pytest.mark.parametrize("dialect", OPERATIONS)
def test_a_contract_finds_each_kind_of_breach(dialect):
    document = {"paths": {"/things": {"post": OPERATIONS[dialect]}}, "definitions": {"Thing": THING}}
    contract, headers = OpenApi(document, base="/v1"), email.message.Message()
    headers["Content-Type"] = "application/json"

    def call(target="/v1/things?n=1", **body):
        return Call("POST", target, headers, json.dumps({"size": 1, "note": None, **body}).encode())

    assert (
        contract.check_request(call())
        == contract.check_reply(call(), Answer(200, {"id": "a", "size": 1}))
        == []
    )
    wrong = [call("/things?n=1"), call("/v1/things"), call("/v1/things?n=x"), call("/v1/things?n=1&m=1")]
    wrong += [call(size=0), call(size=None), call(colour=1), call(parts=[{"size": 1, "colour": 1}])]
    assert [each.target + each.body.decode() for each in wrong if not contract.check_request(each)] == []
    assert contract.check_reply(call(), Answer(200, {"size": 1})) and contract.check_reply(
        call(), Answer(400)
    )


def test_a_breach_fails_the_test_that_made_it():
    class Strict(Echo):
        def contract(self):
            return OpenApi({"paths": {}})

    server = Strict()
    send(server)
    with pytest.raises(AssertionError, match="GET /thing: the request: the contract has no such operation"):
        server.close()
