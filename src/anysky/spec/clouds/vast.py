from anysky.spec.cloud import Cloud

CLOUD = Cloud(
    name="vast",
    title="Vast.ai",
    can=("stop", "spot", "ports", "images", "docker_images", "autodown"),
    driver="anysky.providers.clouds.vast.driver:Vast",
    key_variables=("VAST_API_KEY",),
    key_files=("$XDG_CONFIG_HOME/vastai/vast_api_key", "~/.config/vastai/vast_api_key", "~/.vast_api_key"),
    set_up="Make a key at cloud.vast.ai/manage-keys, and put it in ~/.config/vastai/vast_api_key.",
    other_variables=("XDG_CONFIG_HOME",),
    path_variables=("XDG_CONFIG_HOME",),
    config_keys=("datacenter_only", "create_instance_kwargs"),
    self_release="stops or deletes itself, with the instance's own key",
    spot_notice="none",
    verified="a fake, held to Vast's OpenAPI document of August 2026, mended where its SDK differs",
)
