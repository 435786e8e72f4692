"""What strangers send: the gateway's HTTP/1.1, and what a browser carries for the server."""

import http.client
import io

from hypothesis import strategies as st

from anysky.gateway import http1, policies
from anysky.server.access import sealed_state
from anysky.state.vault import Vault
from tests.fuzz.effort import CUTS, cut, fuzzed, mangled

FIELDS = [
    b"\r\n" + field
    for field in (
        *(b"Content-Length: 5", b"content-length:+5", b"Transfer-Encoding: chunked", b"Host: b", b" x"),
        *(b"Connection: content-length, X-A", b"Connection: upgrade", b"Upgrade: websocket", b"Expect: x"),
    )
]
REQUESTS = mangled(
    b"POST /a?b HTTP/1.1\r\nHost: a\r\nX-A: 1\r\nContent-Length: 5",
    b"PUT / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\nX-Forwarded-For: b",
    b"GET / HTTP/1.0\r\nConnection: keep-alive",
    pieces=FIELDS,
)


def framing(body):
    """How many of these bytes are its content, which tells its length."""
    return "chunked" if isinstance(body, http1.Chunked) else len(body.feed(bytes(100)))


@fuzzed(REQUESTS, st.lists(st.sampled_from(FIELDS), max_size=2))
def test_the_next_hop_finds_a_requests_end_where_the_gateway_does(head, more):
    try:
        request = http1.Request(head + b"".join(more))
    except http1.Malformed as refusal:
        assert refusal.status in (400, 501)
        return
    request.forward(b"10.0.0.1", b"http", 80)
    sent = request.head()
    assert sent.index(http1.END_OF_HEAD) == len(sent) - 4
    theirs = http.client.parse_headers(io.BytesIO(sent.partition(b"\r\n")[2]))
    lengths, codings = theirs.get_all("Content-Length", []), theirs.get_all("Transfer-Encoding", [])
    assert len(lengths) + len(codings) <= 1 == len(theirs.get_all("Host"))
    assert framing(request.body) == ("chunked" if codings else min(100, sum(map(int, lengths))))


@fuzzed(mangled(b"HTTP/1.1 200 OK\r\nContent-Length: 5", b"HTTP/1.0 101\r\nA: b", pieces=FIELDS))
def test_a_response_keeps_its_status_and_fields_when_it_is_passed_on(head):
    try:
        response = http1.Response(head, b"GET")
    except http1.Malformed:
        return
    again = http1.Response(response.head().removesuffix(http1.END_OF_HEAD), b"GET")
    assert (again.status, again.fields) == (response.status, response.fields)


def chunks_in(pieces):
    body, content, rest = http1.Chunked(), b"", b""
    try:
        for piece in pieces:
            if body.is_done:
                rest += piece
            else:
                content += body.feed(piece)
    except http1.Malformed:
        return None
    return content, body.is_done, body.trailers, body.rest + rest


@fuzzed(
    mangled(b"3;a=b\r\nabc\r\nA\r\n0123456789\r\n0\r\nX: y\r\n\r\nnext", pieces=[b"\r\n", b"f" * 15]), CUTS
)
def test_even_damaged_chunks_are_read_alike_however_they_arrive(data, sizes):
    assert chunks_in(cut(data, sizes)) == chunks_in([data])


@fuzzed(mangled(b'{"messages": [{"role": "user", "content": "hi"}]}', b'{"prompt": "a\\"b"}'))
def test_a_prompts_prefix_is_a_short_part_of_the_body(body):
    prefix = policies.prefix_of(body) or b""
    assert prefix in body and len(prefix) <= policies.PREFIX_BYTES


class Pass(sealed_state.SealedState):
    user: str


class Other(sealed_state.SealedState):
    user: str


VAULT = Vault(bytes(32))
ADAS = Pass(1e12, "ada")


@fuzzed(st.text(st.characters(codec="utf-8")))
def test_a_slip_is_read_only_with_its_key_as_its_kind_and_in_time(user):
    text = sealed_state.sealed(VAULT, slip := Pass(1e12, user))
    assert sealed_state.unsealed(VAULT, text, Pass) == slip
    assert sealed_state.unsealed(VAULT, text, Other) is None
    assert sealed_state.unsealed(Vault(b"1" * 32), text, Pass) is None
    assert sealed_state.unsealed(VAULT, sealed_state.sealed(VAULT, Pass(1, user)), Pass) is None


@fuzzed(mangled(sealed_state.sealed(VAULT, ADAS)) | st.text(max_size=30))
def test_a_changed_slip_never_says_anything_else(text):
    assert sealed_state.unsealed(VAULT, text, Pass) in (None, ADAS)
