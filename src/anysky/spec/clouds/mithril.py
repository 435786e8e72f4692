from anysky.spec.cloud import Cloud

CLOUD = Cloud(
    name="mithril",
    title="Mithril",
    can=("stop", "stop_spot", "spot", "multi_node", "images", "docker_images", "autodown"),
    driver="anysky.providers.clouds.mithril.driver:Mithril",
    key_variables=("MITHRIL_API_KEY",),
    key_files=("$XDG_CONFIG_HOME/mithril/config.yaml", "~/.config/mithril/config.yaml"),
    set_up="Make a key at app.mithril.ai/account/api-keys, and set MITHRIL_API_KEY and MITHRIL_PROJECT.",
    other_variables=("MITHRIL_PROJECT", "MITHRIL_PROFILE", "MITHRIL_API_URL", "XDG_CONFIG_HOME"),
    config_keys=("remote_identity",),
    self_release="pauses or cancels its bid, with your key",
    spot_notice="5 minutes",
    verified="a fake, held to the OpenAPI document in Mithril's flow-compute 3.28.2",
)
