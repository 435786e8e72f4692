"""Buckets: those of a launch, and the record of them."""

from anysky.api import calls
from anysky.api.buckets import BucketInfo, PreparedBuckets
from anysky.control.buckets.filling import fill
from anysky.server.access.visitors import Need
from anysky.server.assembly import Services
from anysky.server.routing import Routes

routes = Routes()


@routes("POST", "/buckets/review", Need.USER, plans="launch")
async def review_buckets(services: Services, body: calls.BucketsCall) -> list[str]:
    """Which buckets a launch would create, and which credentials would go to its nodes. Creates nothing."""
    return await services.buckets.review(body)


@routes("POST", "/buckets/notes", Need.VIEWER, plans="optimize")
async def bucket_notes(services: Services, body: calls.BucketsCall) -> list[str]:
    """The same for a plan: what would fail a launch is a note."""
    return await services.buckets.plan_notes(body)


@routes("POST", "/buckets/prepare", Need.USER, does="storage.prepare")
async def prepare_buckets(services: Services, body: calls.BucketsCall) -> PreparedBuckets:
    """Creates the task's named buckets. The caller uploads the fillings, then launches with the mounts."""
    return await services.buckets.prepare(body)


@routes("POST", "/buckets/fill", Need.USER, does="storage.fill")
async def fill_bucket(services: Services, body: calls.FillCall) -> None:
    """Copies an uploaded snapshot into a mount's bucket, for a caller who has no credentials of their own."""
    await fill(
        services.world, services.intake.account(body.caller), body, services.process_state.home / "cache"
    )


@routes("GET", "/buckets", Need.VIEWER)
async def list_buckets(services: Services) -> list[BucketInfo]:
    """The buckets that tasks have named, newest first."""
    return await services.buckets.keeper.listing()


@routes("POST", "/buckets/{name}/delete", Need.USER, does="storage.delete")
async def delete_bucket(services: Services, name: str, body: calls.Call) -> str:
    """Deletes a bucket that anysky created, and only forgets any other. Says which it did."""
    return await services.buckets.keeper.delete(name, services.intake.account(body.caller))
