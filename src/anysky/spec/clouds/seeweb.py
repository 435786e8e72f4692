from anysky.spec.cloud import Cloud

CLOUD = Cloud(
    name="seeweb",
    title="Seeweb",
    can=("ports", "images", "docker_images", "autodown"),
    driver="anysky.providers.clouds.seeweb:Seeweb",
    key_variables=("ECSAPI_TOKEN",),
    key_files=("~/.seeweb_cloud/seeweb_keys",),
    set_up="Make an API token in Seeweb's panel, and put `api_key = TOKEN` in ~/.seeweb_cloud/seeweb_keys.",
    config_keys=("remote_identity",),
    self_release="deletes itself, with your key",
    verified="a fake, held to the calls and models of the SDK ecsapi 0.4.0",
)
