"""The `oci:` section of the config."""

from typing import Any

from anysky.providers.errors import BadRequest
from anysky.spec.config import Config

_KEYS = (
    "oci_config_profile",
    "compartment_ocid",
    "image_tag_general",
    "image_tag_gpu",
    "vcn_ocid",
    "vcn_subnet",
)


class Settings:
    def __init__(self, config: Config) -> None:
        self.by_region: dict[str, dict[str, Any]] = config.get("oci.region_configs") or {}
        for region, own in self.by_region.items():
            known = _KEYS if region == "default" else _KEYS[1:]
            if odd := [key for key, value in own.items() if key not in known or not isinstance(value, str)]:
                message = f"`oci.region_configs.{region}.{odd[0]}` is not known there, or is not text"
                raise BadRequest(message, f"It takes {', '.join(known)}.", scope="account")

    def get(self, key: str, region: str | None = None) -> str | None:
        found = (self.by_region.get(each, {}).get(key) for each in (region or "", "default"))
        return next(filter(None, found), None)
