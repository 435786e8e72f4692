"""One vCenter: its session, its methods, its inventory and its faults."""

import asyncio
import ssl
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from anysky.providers.errors import (
    BadRequest,
    CredentialsError,
    NoCapacity,
    NotReached,
    NotReady,
    NotSetUp,
    ProviderError,
    UnknownOutcome,
)
from anysky.providers.key_files import KeyFiles, not_set_up
from anysky.providers.rest.api import Api, NotFound, segment
from anysky.providers.rest.paging import all_pages
from anysky.providers.rest.signing import Key, Signer
from anysky.providers.rest.wire import Reply, Request
from anysky.spec.clouds.vsphere import CLOUD

Data = dict[str, Any]

RELEASE = "/sdk/vim25/8.0.1.0"  # the first that speaks JSON
_FILE = CLOUD.key_files[0]
_SESSION_HEADER = "vmware-api-session-id"
_BELOW = {
    "Folder": ["childEntity"],
    "Datacenter": ["vmFolder", "hostFolder", "datastoreFolder"],
    "ComputeResource": ["host"],
}
_SHORTAGES = (
    "Insufficient",
    "NoDiskSpace",
    "NoCompatibleHost",
    "NotEnoughCpus",
    "NoHostSuitable",
    "GenericDrsFault",
)
_LOST_HOST = ("HostCommunication", "HostNotConnected", "HostNotReachable")
LOGIN_PAUSE_SECONDS = 60  # by default, five wrong passwords in three minutes lock the user out


class ToolsUnavailable(BadRequest):
    pass


class _SessionLost(CredentialsError):
    pass


@dataclass(frozen=True)
class Login:
    name: str  # its host
    user: str
    password: str = field(repr=False)
    clusters: tuple[str, ...]  # none stands for all
    skip_verification: bool
    ca_text: str | None

    def tls(self) -> ssl.SSLContext | None:
        if self.skip_verification:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            return context
        try:
            return ssl.create_default_context(cadata=self.ca_text) if self.ca_text else None
        except (ssl.SSLError, TypeError):
            raise CredentialsError(f"the `ca_file` of {self.name} holds no certificate in PEM") from None


def read_logins(files: KeyFiles) -> dict[str, Login]:
    if (document := files.document(_FILE, "yaml")) is None:
        raise not_set_up(CLOUD)
    entries = document.get("vcenters")
    if not isinstance(entries, list) or not entries:
        raise NotSetUp(f"{_FILE} lists no `vcenters`", CLOUD.set_up)
    logins = {}
    for number, entry in enumerate(entries, 1):
        texts = [
            entry.get(key) if isinstance(entry, dict) else None for key in ("name", "username", "password")
        ]
        if not all(isinstance(text, str) and text for text in texts):
            raise files.fault(
                f"vCenter {number} in {_FILE} needs a name, a username and a password, each as text"
            )
        ca_text = files.text(str(entry["ca_file"])) if entry.get("ca_file") else None
        if entry.get("ca_file") and not ca_text:
            raise files.fault(f"the `ca_file` of vCenter {number} in {_FILE} is missing or empty")
        clusters = entry.get("clusters") or []
        names = [
            each.get("name") if isinstance(each, dict) else each
            for each in (clusters if isinstance(clusters, list) else [clusters])
        ]
        logins[entry["name"]] = Login(
            entry["name"],
            entry["username"],
            entry["password"],
            tuple(map(str, names)),
            entry.get("skip_verification") is True,
            ca_text,
        )
    return logins


def typed(kind: str, /, **fields: Any) -> Data:
    return {"_typeName": kind, **fields}


def reference(kind: str, id: str) -> Data:
    return typed("ManagedObjectReference", type=kind, value=id)


def error_of(fault: Data, said: str | None = None) -> ProviderError:
    kind = str(fault.get("_typeName"))
    told = [each.get("message") for each in fault.get("faultMessage") or ()]
    parts = dict.fromkeys(filter(None, (said or fault.get("faultstring"), *told)))
    said = " ".join(parts) or f"vCenter answered {kind}"
    if kind.startswith(_SHORTAGES):
        return NoCapacity(said)
    if kind == "InvalidLogin":
        return CredentialsError("vCenter refused the username or the password", CLOUD.set_up)
    if kind == "NoPermission":
        needed = f" (it needs {fault['privilegeId']})" if fault.get("privilegeId") else ""
        return CredentialsError(f"vCenter refused the user: {said}{needed}")
    if kind in ("TaskInProgress", "InvalidState", "InvalidPowerState", "ConcurrentAccess"):
        return NotReady(said)
    if kind in ("SystemError", "DatabaseError", "Timedout", "DuplicateName", *_LOST_HOST):
        return UnknownOutcome(said)
    known = {
        "NotAuthenticated": _SessionLost,
        "ManagedObjectNotFound": NotFound,
        "ToolsUnavailable": ToolsUnavailable,
    }
    return known[kind](said) if kind in known else BadRequest(said, scope="offer")


def refusal(reply: Reply) -> ProviderError | None:
    """A fault comes as a 500."""
    return error_of(reply.json) if reply.status >= 400 and reply.at("_typeName") else None


class Session(Signer):
    """Outlives the driver, since a vCenter allows only so many."""

    def __init__(self, log_in: Callable[[], Awaitable[str]], pause_seconds: float) -> None:
        self._log_in, self._lock, self._id = log_in, asyncio.Lock(), ""
        self._pause_seconds, self._refusal, self._paused_until = pause_seconds, "", 0.0

    async def sign(self, request: Request) -> None:
        async with self._lock:
            self._id = self._id or await self._new_id()
        await Key(self._id, _SESSION_HEADER, "").sign(request)

    def renew(self, refused: Request | None) -> bool:
        if refused is None or self._id in refused.secrets:
            self._id = ""
        return True

    async def _new_id(self) -> str:
        if time.monotonic() < self._paused_until:
            raise CredentialsError(self._refusal, CLOUD.set_up)
        try:
            return await self._log_in()
        except CredentialsError as error:
            self._refusal, self._paused_until = error.message, time.monotonic() + self._pause_seconds
            raise


class Content(Struct, rename="camel"):
    root_folder: Data
    property_collector: Data
    search_index: Data
    session_manager: Data


async def content_of(api: Api) -> Content:
    try:
        return await api.get("/ServiceInstance/ServiceInstance/content", Content)
    except BadRequest:
        raise BadRequest("this is no vCenter of version 8.0 Update 1 or later", scope="region") from None


async def log_in(api: Api, content: Content, login: Login) -> str:
    body = {"userName": login.user, "password": login.password}
    path = _path(content.session_manager, "Login")
    reply = await api.send("POST", path, json=body, reads=True, secrets=[login.password])
    if not (id := reply.headers.get(_SESSION_HEADER)):
        raise NotReached(f"{login.name} gave no session")
    return id


class _Property(Struct):
    name: str
    val: Any


class _Object(Struct, rename="camel"):
    obj: Data
    prop_set: list[_Property] = []
    missing_set: list[Data] = []


class _Result(Struct):
    objects: list[_Object]
    token: str | None = None


class Reference(Struct):
    type: str
    value: str


@dataclass(frozen=True)
class VCenter:
    api: Api
    session: Session
    content: Content

    async def send(self, method: str, path: str, **options: Any) -> Reply:
        try:
            return await self.api.send(method, path, **options)
        except _SessionLost:
            self.session.renew(None)
            return await self.api.send(method, path, **options)

    async def call(self, target: Data, method: str, **arguments: Any) -> Reply:
        return await self.send("POST", _path(target, method), **({"json": arguments} if arguments else {}))

    async def begin(self, target: Data, method: str, **arguments: Any) -> str:
        """Returns the task's id."""
        return self.api.decode(await self.call(target, method, **arguments), Reference, reads=False).value

    async def read(self, target: Data, name: str) -> Data:
        return self.api.decode(await self.send("GET", _path(target, name)), Data, reads=True)

    async def find_machine(self, uuid: str) -> Data | None:
        asked = {"uuid": uuid, "vmSearch": True, "instanceUuid": True}
        reply = await self.send(
            "POST", _path(self.content.search_index, "FindByUuid"), json=asked, reads=True
        )
        if reply.body.strip() in (b"", b"null"):
            return None
        found = self.api.decode(reply, Reference, reads=True)
        return reference(found.type, found.value)

    async def inventory(self, wanted: dict[str, list[str]]) -> list[Data]:
        """These properties of every object of these types."""
        steps = [(kind, path) for kind, paths in _BELOW.items() for path in paths]
        onward = [typed("SelectionSpec", name=f"{kind}.{path}") for kind, path in steps]
        walk = [
            typed("TraversalSpec", name=f"{kind}.{path}", type=kind, path=path, selectSet=onward)
            for kind, path in steps
        ]
        # With the folders, an answer is never empty, so that an empty one is known to be wrong.
        return await self.collect([self.content.root_folder], walk, {"Folder": ["name"], **wanted})

    async def collect(self, starts: list[Data], walk: list[Data], wanted: dict[str, list[str]]) -> list[Data]:
        """Each has its reference as `self`."""
        spec = typed(
            "PropertyFilterSpec",
            objectSet=[typed("ObjectSpec", obj=start, selectSet=walk) for start in starts],
            propSet=[typed("PropertySpec", type=kind, pathSet=paths) for kind, paths in wanted.items()],
        )

        async def page(token: str) -> tuple[list[_Object], str | None]:
            first = {"specSet": [spec], "options": typed("RetrieveOptions", maxObjects=1000)}
            path = _path(self.content.property_collector, f"{'Continue' * bool(token)}RetrievePropertiesEx")
            reply = await self.send("POST", path, json={"token": token} if token else first, reads=True)
            result = self.api.decode(reply, _Result, reads=True)
            return result.objects, result.token

        try:
            objects = await all_pages(page, "")
        except NotFound:  # of any one object, so it says nothing about the others
            raise NotReached("vCenter's inventory changed while it was being read") from None
        if any("NotAuthenticated" in str(each.missing_set) for each in objects):
            self.session.renew(None)  # the collector answers without a session, and leaves all out
            raise NotReached("the session with vCenter has ended")
        return [
            {"self": each.obj, **{one.name: _unboxed(one.val) for one in each.prop_set}} for each in objects
        ]


def _path(target: Data, member: str) -> str:
    return f"/{target['type']}/{segment(target['value'])}/{member}"


def _unboxed(value: Any) -> Any:
    return value["_value"] if isinstance(value, dict) and "_value" in value else value
