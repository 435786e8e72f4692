"""The message that a job's end is told with, and one try to post it. The URL is a secret."""

import os
import ssl
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import aiohttp
import msgspec

from anysky.api.managed import ManagedJobInfo, deciding_task
from anysky.proxies import proxy_for

_SECONDS = 15
_PASSING = (408, 425, 429)


class Failure(NamedTuple):
    cause: str
    is_final: bool = False


def message(delivery_id: str, tasks: Sequence[ManagedJobInfo]) -> dict[str, object]:
    task = deciding_task(tasks)
    name, reason = f" ({task.job_name})" * bool(task.job_name), f": {task.failure_reason}"
    text = f"Job {task.job_id}{name} {task.status}{reason * bool(task.failure_reason)}"
    return {
        "event": "job.ended",
        "id": delivery_id,
        # Chat services show this, and would read markup in it.
        "text": text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;"),
        "job_id": task.job_id,
        "job_name": task.job_name,
        "status": task.status,
        "failure_reason": task.failure_reason,
        "cost": round(sum(each.cost for each in tasks), 6),
        "tasks": tasks,
    }


async def post(url: str, body: object, variables: Mapping[str, str]) -> Failure | None:
    """aiohttp's errors quote the URL, so none is passed on."""
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_SECONDS)) as session,
            session.post(
                url,
                data=msgspec.json.encode(body),
                headers={"Content-Type": "application/json"},
                allow_redirects=False,
                proxy=proxy_for(url, variables),
            ) as response,
        ):
            status = response.status
    except TimeoutError:
        return Failure(f"it gave no answer within {_SECONDS} s")
    except ssl.SSLError:
        return Failure("its certificate, or its TLS, was not accepted")
    except ValueError:
        return Failure("its URL is malformed", is_final=True)
    except (aiohttp.ClientError, OSError) as error:
        number = getattr(error, "errno", None) or 0
        return Failure(
            f"it cannot be reached ({os.strerror(number) if number > 0 else type(error).__name__})"
        )
    return None if status < 300 else Failure(f"it answered {status}", status < 500 and status not in _PASSING)
