from anysky.spec.cloud import Cloud

CLOUD = Cloud(
    name="fluidstack",
    title="Fluidstack",
    can=("multi_node", "ports", "images", "docker_images", "autodown"),
    driver="anysky.providers.clouds.fluidstack:Fluidstack",
    key_variables=("FLUIDSTACK_API_KEY",),
    key_files=("~/.fluidstack/api_key",),
    set_up="Make a key in Fluidstack's dashboard, and put it in ~/.fluidstack/api_key.",
    config_keys=("remote_identity",),
    self_release="deletes itself, with your key",
    verified="a fake, held to Fluidstack's OpenAPI document of March 2025",
    caveat="Fluidstack may have closed this API. The driver follows its last description, of March 2025.",
)
