"""A cloud's API, served from the test's own process. All that goes in or out is held to its contract."""

import collections
import contextlib
import dataclasses
import functools
import json
import re
import secrets
import socket
import socketserver
import threading
import traceback
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, parse_qsl, unquote, urlsplit

from tests.clouds.kit.machines import Machine, Vm

_BED_ADDRESS = "10.77.0.1"
# Any proxy or load balancer may send these, whatever the contract says.
GARBAGE = {"html": "<html>Down for maintenance</html>", "empty": "", "error": {"error": {"message": "oops"}}}


def route(method, path, does=None):
    """`{name}` in the path becomes an argument. `does` is create, list or delete, for those of machines."""

    def mark(handler):
        pattern = re.compile(re.sub(r"\\{(\w+)\\}", r"(?P<\1>[^/]+)", re.escape(path)))
        handler.routes = [*getattr(handler, "routes", ()), (method, pattern, does or handler.__name__)]
        return handler

    return mark


class Call:
    def __init__(self, method, target, headers, body):
        self.method, self.target, self.headers, self.body = method, target, headers, body
        self.path = urlsplit(target).path
        self.queries = parse_qs(urlsplit(target).query, keep_blank_values=True)
        self.query = {name: values[0] for name, values in self.queries.items()}
        self.does = None

    @functools.cached_property
    def json(self):
        return json.loads(self.body)

    @property
    def form(self):
        return dict(parse_qsl(self.body.decode()))


@dataclasses.dataclass
class Answer(Exception):
    """Return it or raise it. `undeclared` says where a reply that the contract lacks is known from."""

    status: int = 200
    body: object = None  # a string is sent as it is
    headers: dict = dataclasses.field(default_factory=dict)
    undeclared: str | None = None


class FakeCloud:
    """A subclass has methods marked with `route`, and fills in `contract`, `is_authorized` and `refusal`."""

    page_size = 2  # the most that a page holds, whatever is asked for

    def __init__(self, boots=False, engine=None):
        self._contract = self.contract()
        self.boots, self.engine = boots, engine
        self.key = secrets.token_hex(16)
        self.machines = {}  # by id, those that are gone too
        self.objects = collections.defaultdict(dict)  # by kind and id: all else that a group may leave behind
        self.calls, self.violations = [], []
        self.lock = threading.RLock()
        self._faults = []
        self._routes = [
            (*each, getattr(self, name))
            for name in dir(type(self))
            for each in getattr(getattr(type(self), name), "routes", ())
        ]
        self._routes.sort(key=lambda each: each[1].groups)
        self._server = _Server((_BED_ADDRESS if boots else "127.0.0.1", 0), _Handler)
        self._server.cloud = self
        self.url = "http://{}:{}".format(*self._server.server_address)
        threading.Thread(target=self._server.serve_forever, args=[0.5], daemon=True).start()

    def contract(self):
        raise NotImplementedError

    def is_authorized(self, call):
        """Whether it carries `self.key`, or a token or signature made with that."""
        return call.headers["Authorization"] == f"Bearer {self.key}"

    def refusal(self, kind, call):
        """The Answer for bad_key, no_capacity, quota or rate_limit. Give a rate limit `Retry-After: 7`."""
        raise NotImplementedError

    def new_id(self):
        return secrets.token_hex(16)

    def add_vm(self, name, *, user_data="", user="ubuntu", keys=(), ports=(), **fields):
        id = self.new_id()
        return self._add(
            Vm(id, name, fields, user_data, user, keys, ports) if self.boots else Machine(id, name, fields)
        )

    @property
    def living(self):
        return [each for each in list(self.machines.values()) if each.state != "gone"]

    def page(self, items, start=0):
        """The items from that offset on, and the next offset or None."""
        end = int(start) + self.page_size
        return items[int(start) : end], end if end < len(items) else None

    def leftovers(self):
        return [each.name for each in self.living] + [
            f"{kind} {id}" for kind, held in self.objects.items() for id in held
        ]

    def fail(self, does, fault, times=1, after=0):
        """The next calls that do this, but for the first `after`, meet a fault.

        It is a kind of `refusal`, one of GARBAGE, an Answer, `dropped` or `server_error` (no effect),
        `lost_reply` or `late_server_error` (after the effect), or `doubled` (twice the effect).
        """
        self._faults += [(does, None)] * after + [(does, fault)] * times

    def heal(self):
        self._faults.clear()

    def count(self, does):
        return sum(call.does == does for call in self.calls)

    def go_offline(self):
        if self._server.socket.fileno() >= 0:
            stopping = threading.Thread(target=self._server.shutdown)
            stopping.start()
            with contextlib.suppress(OSError):
                self._server.socket.shutdown(socket.SHUT_RDWR)  # which ends its wait at once
            stopping.join()
            self._server.server_close()

    def close(self):
        self.go_offline()
        for machine in self.machines.values():
            machine.delete()
        for machine in self.machines.values():
            machine.settle()
        faults = self.violations + [str(fault) for each in self.machines.values() for fault in each.faults]
        assert not faults, "\n".join(dict.fromkeys(faults))

    def answer(self, call):
        """None hangs up."""
        with self.lock:
            self.calls.append(call)
            try:
                self._note(call, "the request", self._contract.check_request(call))
                answer = self._answer(call)
                is_odd = any(each.forced_state == "odd" for each in self.machines.values())
                if answer and not answer.undeclared and not is_odd:
                    self._note(call, f"the fake's {answer.status}", self._contract.check_reply(call, answer))
            except Exception:  # noqa: BLE001
                self._note(call, "the fake", [traceback.format_exc()])
                return None
            return answer

    def _answer(self, call):
        for method, pattern, does, handler in self._routes:
            if method == call.method and (found := pattern.fullmatch(call.path)):
                call.does = does
                arguments = {name: unquote(text) for name, text in found.groupdict().items()}
                return self._with_fault(call, functools.partial(_handled, handler, call, arguments))
        raise LookupError("it has no such route")

    def _with_fault(self, call, handle):
        if not self.is_authorized(call):
            return self.refusal("bad_key", call)
        fault = None
        if due := next((each for each in self._faults if each[0] == call.does), None):
            self._faults.remove(due)
            fault = due[1]
        if fault in ("lost_reply", "late_server_error", "doubled"):
            handle()
        if fault in (None, "doubled"):
            return handle()
        if fault in ("dropped", "lost_reply"):
            return None
        if fault in ("server_error", "late_server_error"):
            return Answer(502, "<html>Bad gateway</html>", undeclared="any proxy")
        if isinstance(fault, Answer):
            return fault
        return (
            Answer(200, GARBAGE[fault], undeclared="any proxy")
            if fault in GARBAGE
            else self.refusal(fault, call)
        )

    def _add(self, machine):
        self.machines[machine.id] = machine
        machine.start()
        return machine

    def _note(self, call, whose, faults):
        self.violations += [f"{call.method} {call.path}: {whose}: {fault}" for fault in faults]


def _handled(handler, call, arguments):
    try:
        result = handler(call, **arguments)
    except Answer as answer:
        return answer
    return result if isinstance(result, Answer) else Answer(200, result)


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    def serve(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        answer = self.server.cloud.answer(Call(self.command, self.path, self.headers, body))
        if answer is None:
            return
        is_text = isinstance(answer.body, str) or answer.body is None
        data = ((answer.body or "") if is_text else json.dumps(answer.body)).encode()
        headers = {"Content-Type": "text/plain" if is_text else "application/json", **answer.headers}
        with contextlib.suppress(ConnectionError):
            self.send_response(answer.status)
            for name, value in {**headers, "Content-Length": len(data)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)

    do_GET = do_PUT = do_POST = do_PATCH = do_DELETE = serve

    def log_message(self, *_):
        pass
