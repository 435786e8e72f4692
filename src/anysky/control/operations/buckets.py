"""A launch's buckets: what would be done with them and which credentials would leave, and then doing it."""

from anysky.api.buckets import Filling, PreparedBuckets
from anysky.api.calls import BucketsCall
from anysky.api.plans import Offer
from anysky.control import views
from anysky.control.buckets.choice import Choice, Chooser
from anysky.control.buckets.fuse_check import notes_on_fuse
from anysky.control.buckets.lifecycle import BucketKeeper
from anysky.control.operations.intake import Intake
from anysky.control.planning.marketplace import Marketplace
from anysky.errors import AnyskyError, ResourcesUnavailableError
from anysky.providers.contract import Account
from anysky.spec.names import check_cluster_name
from anysky.state import buckets, clusters
from anysky.state.database import Transaction
from anysky.storage import grants
from anysky.storage.access import Access
from anysky.storage.bucket import NoCredentials
from anysky.storage.mounts import bucket_specs, url_in
from anysky.storage.opening import require_credentials
from anysky.storage.stores import store_named
from anysky.storage.urls import parse_url


class BucketOperations:
    def __init__(self, intake: Intake, marketplace: Marketplace, keeper: BucketKeeper) -> None:
        self._intake = intake
        self._world = intake.world
        self._marketplace = marketplace
        self.keeper = keeper

    async def review(self, call: BucketsCall) -> list[str]:
        """Notes for the plan. Raises what the launch would, and creates nothing."""
        account = self._intake.account(call.caller)
        offers = await self._offers(call, account)
        return (await self._choose(call, account, offers)).notes if offers else []

    async def plan_notes(self, call: BucketsCall) -> list[str]:
        """A task can be priced though it could not be launched as it is."""
        account = self._intake.account(call.caller)
        try:
            if account.is_offline:
                async with Access(account.variables, account.config) as access:
                    for url in filter(None, map(url_in, bucket_specs(call.task).values())):
                        location = parse_url(url)
                        try:
                            await require_credentials(
                                store_named(location.store, account.config), access, location.account
                            )
                        except NoCredentials as lack:
                            return [f"Unless {url} is public, a launch would fail: {lack.one_line}"]
            return await self.review(call)
        except AnyskyError as error:
            return [f"A launch would fail: {error.one_line}"]

    async def prepare(self, call: BucketsCall) -> PreparedBuckets:
        """With no cluster named, for a managed job."""
        if call.cluster is not None:
            check_cluster_name(call.cluster)
        account = self._intake.account(call.caller)
        if not (offers := await self._offers(call, account)):
            plan = await self._marketplace.plan(account, [call.task])
            raise ResourcesUnavailableError(plan.tasks[0].explanation(), "\n".join(plan.notes) or None)
        choice = await self._choose(call, account, offers)
        for named in choice.named.values():
            await self.keeper.provide(named, call.cluster or buckets.NO_CLUSTER, call.caller.user, account)
        uploading = (mount for mount in choice.mounts if mount.target in choice.sources)
        fillings = [Filling(choice.sources[each.target], each.url, each.location) for each in uploading]
        return PreparedBuckets(choice.mounts, fillings)

    async def _offers(self, call: BucketsCall, account: Account) -> list[Offer]:
        def present(tx: Transaction) -> Offer | None:
            cluster = clusters.find(tx, call.cluster) if call.cluster else None
            return views.present_offer(cluster, clusters.group_in_use(tx, cluster.id)) if cluster else None

        if offer := await self._world.database.run(present):
            return [offer]
        return (await self._marketplace.plan(account, [call.task], may_wait=True)).tasks[0].offers

    async def _choose(self, call: BucketsCall, account: Account, offers: list[Offer]) -> Choice:
        known = await self._world.database.run(buckets.every)
        records = {record.name: record for record in known if record.workspace == call.caller.workspace}
        # Of every place that may be tried, since a failover must not end on a node that cannot have its data.
        clouds = dict.fromkeys(offer.cloud for offer in offers)
        identities = dict.fromkeys(self._identity_on(cloud, account, call.cluster or "") for cloud in clouds)
        async with Access(account.variables, account.config) as access:
            choice = await Chooser(access, records, offers[0]).choose(call.task)
            for mount in choice.mounts:
                for identity in identities:
                    if note := await grants.note_on(mount, access, identity):
                        choice.notes.append(note)
        choice.notes += await notes_on_fuse(self._world.providers, account, offers, choice.mounts)
        choice.notes = list(dict.fromkeys(choice.notes))
        return choice

    def _identity_on(self, cloud: str, account: Account, cluster: str) -> str | None:
        return cloud if self._world.providers.open(cloud, account).gives_identity(cluster) else None
