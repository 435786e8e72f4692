from anysky.spec.cloud import Cloud

CLOUD = Cloud(
    name="paperspace",
    title="Paperspace",
    can=("stop", "multi_node", "ports", "images", "docker_images", "autodown"),
    driver="anysky.providers.clouds.paperspace:Paperspace",
    key_variables=("PAPERSPACE_API_KEY",),
    key_files=("~/.paperspace/config.json", "~/.paperspace/credentials.toml"),
    set_up="Make a key in Paperspace's team settings, then run `pspace login` or set PAPERSPACE_API_KEY.",
    config_keys=("remote_identity",),
    self_release="stops or deletes itself, with your key",
    verified="a fake, held to the API types in Paperspace's CLI; in CI, only to their fields' names",
)
