from anysky.spec.cloud import Cloud

CLOUD = Cloud(
    name="shadeform",
    title="Shadeform",
    can=("spot", "ports", "images", "docker_images", "autodown"),
    driver="anysky.providers.clouds.shadeform:Shadeform",
    key_variables=("SHADEFORM_API_KEY",),
    key_files=("~/.shadeform/api_key",),
    set_up="Make a key at platform.shadeform.ai/settings/api, and put it in ~/.shadeform/api_key.",
    config_keys=("remote_identity",),
    self_release="deletes itself, with your key",
    spot_notice="none",
    verified="a fake, held to amended copies of Shadeform's OpenAPI document: of 2024, and once of 2026",
)
