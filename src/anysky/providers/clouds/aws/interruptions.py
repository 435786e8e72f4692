"""How a spot instance learns that AWS is about to take it back."""

from anysky.agent.protocol.messages import NoticeSource

_METADATA = "http://169.254.169.254"
_WARNING_SECONDS = 120
_POLL_SECONDS = 0.5


def notice_source(variables: dict[str, str]) -> NoticeSource | None:
    """The instance's metadata has the item only once the instance is marked."""
    if variables.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true":
        return None
    service = (variables.get("AWS_EC2_METADATA_SERVICE_ENDPOINT") or _METADATA).rstrip("/")
    return {
        "poll": {
            "url": f"{service}/latest/meta-data/spot/instance-action",
            "headers": {},
            "token": {
                "url": f"{service}/latest/api/token",
                "headers": {"X-aws-ec2-metadata-token-ttl-seconds": "21600"},
                "sent_as": "X-aws-ec2-metadata-token",
            },
            "pattern": '"action"',
            "every_seconds": _POLL_SECONDS,
        },
        "cause": "AWS is taking the spot instance back",
        "seconds": _WARNING_SECONDS - _POLL_SECONDS,
    }
