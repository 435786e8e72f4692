"""Calls to AWS with one set of credentials, from the event loop."""

import asyncio
import functools
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from anysky.providers.batching import Batcher, Lane, Memo, in_thread
from anysky.providers.clouds.aws import failures
from anysky.providers.errors import CredentialsError, NotReached, ProviderError, RateLimited
from anysky.storage import aws_sources

if TYPE_CHECKING:
    from anysky.providers.clouds.aws.session import Sdk

Item = dict[str, Any]

GROUP_TAG = "anysky-group"
_READ_PAUSES = (0.2, 1.0)
_MAX_PAGES = 500
_IDENTITY_SECONDS = 24 * 3600


class Connection:
    """Lasts until the credentials' sources change, or AWS rejects what came from them."""

    def __init__(self, variables: aws_sources.Variables, asks_instance: bool) -> None:
        self._variables = variables
        self._asks_instance = asks_instance
        self._regions: dict[str, Region] = {}
        self.memo = Memo()
        self.is_spent = False

    async def sdk(self) -> "Sdk":
        return await self.memo.get("sdk", float("inf"), lambda: in_thread(self._load_sdk))

    async def login(self) -> aws_sources.Login:
        async def renew() -> aws_sources.Login:
            try:
                return await in_thread((await self.sdk()).login)
            except ProviderError:
                self.is_spent = True
                raise

        return await self.memo.get("login", 0, renew)

    async def identity(self) -> Item:
        """By key, since a renewal may bring another account's."""
        login = await self.login()
        ask = functools.partial(self.region(login.region).call, "GetCallerIdentity", service="sts")
        identity = await self.memo.get(("identity", login.access_key), _IDENTITY_SECONDS, ask)
        if not identity.get("Account"):
            self.is_spent = True
            raise failures.unanswered("GetCallerIdentity", "the reply names no account")
        return identity

    def region(self, name: str) -> "Region":
        if name not in self._regions:
            self._regions[name] = Region(self, name)
        return self._regions[name]

    def _load_sdk(self) -> "Sdk":
        try:
            from anysky.providers.clouds.aws.session import Sdk
        except ImportError as error:
            hint = "Run: pip install 'anysky[aws]'"
            raise CredentialsError("the AWS SDK (boto3) is not installed", hint) from error
        return Sdk(self._variables, self._asks_instance)


class Region:
    def __init__(self, connection: Connection, name: str) -> None:
        self.connection = connection
        self.name = name
        # EC2 refills 5 changes and 20 reads a second for each account and region.
        self._changes = Lane(width=4, per_second=5, burst=50)
        self._reads = Lane(width=4, per_second=10, burst=50)
        self.just_made: dict[str, str] = {}  # ids by name, which a listing may not show yet
        self.by_group = Batcher(
            functools.partial(self._instances_with, f"tag:{GROUP_TAG}"), most=100, gap=0.1
        )
        self.by_id = Batcher(functools.partial(self._instances_with, "instance-id"), most=100, gap=0.1)

    async def call(self, operation: str, *, service: str = "ec2", **arguments: Any) -> Item:
        """Sent once."""
        sdk = await self.connection.sdk()
        try:
            async with (self._reads if failures.is_read(operation) else self._changes).turn():
                return await in_thread(lambda: sdk.call(service, self.name, operation, arguments))
        except CredentialsError as error:
            self.connection.is_spent |= not isinstance(error, failures.Forbidden)
            raise

    async def call_unless(self, harmless: Collection[str], operation: str, **arguments: Any) -> Item | None:
        """None if AWS answers with one of the `harmless` codes."""
        try:
            return await self.call(operation, **arguments)
        except ProviderError as error:
            if failures.code_of(error) in harmless:
                return None
            raise

    async def find(
        self, operation: str, key: str, where: Mapping[str, Collection[str]] | None = None, **arguments: Any
    ) -> list[Item]:
        """Every page of a listing. A reply without `key` is an error, and never an empty list."""
        if where:
            arguments["Filters"] = [{"Name": name, "Values": list(values)} for name, values in where.items()]
        found: list[Item] = []
        for _ in range(_MAX_PAGES):
            page = await self._read(operation, arguments)
            if key not in page:
                raise failures.unanswered(operation, f"the reply has no {key}")
            found += page[key]
            if not page.get("NextToken"):
                return found
            arguments["NextToken"] = page["NextToken"]
        raise failures.unanswered(operation, "its pages never end")

    async def remembered(
        self,
        seconds: float,
        operation: str,
        key: str,
        where: Mapping[str, Collection[str]] | None = None,
        **arguments: Any,
    ) -> list[Item]:
        question = (self.name, operation, repr(where), repr(arguments))
        return await self.connection.memo.get(
            question, seconds, lambda: self.find(operation, key, where, **arguments)
        )

    async def instances(self, where: Mapping[str, Collection[str]]) -> list[Item]:
        launches = await self.find("DescribeInstances", "Reservations", where, MaxResults=1000)
        return [instance for launch in launches for instance in launch.get("Instances", [])]

    async def _instances_with(self, name: str, values: list[str]) -> list[Item]:
        return await self.instances({name: values})

    async def _read(self, operation: str, arguments: Item) -> Item:
        for pause in _READ_PAUSES:
            try:
                return await self.call(operation, **arguments)
            except (NotReached, RateLimited) as error:
                if not failures.code_of(error):  # silence has taken long enough already
                    raise
            await asyncio.sleep(pause)
        return await self.call(operation, **arguments)


def tags_of(item: Item) -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in item.get("Tags", [])}


def tagging(tags: Mapping[str, str], *kinds: str) -> list[Item]:
    pairs = [{"Key": key, "Value": value} for key, value in sorted(tags.items())]
    return [{"ResourceType": kind, "Tags": pairs} for kind in kinds]
