from anysky.spec.cloud import Cloud

CLOUD = Cloud(
    name="do",
    title="DigitalOcean",
    can=("multi_node", "ports", "images", "docker_images", "autodown"),
    driver="anysky.providers.clouds.digitalocean:DigitalOcean",
    key_variables=("DIGITALOCEAN_ACCESS_TOKEN", "DIGITALOCEAN_TOKEN"),
    key_files=(
        "$XDG_CONFIG_HOME/doctl/config.yaml",
        "~/.config/doctl/config.yaml",
        "~/Library/Application Support/doctl/config.yaml",
        "$APPDATA/doctl/config.yaml",
    ),
    set_up="Run `doctl auth init`, or set DIGITALOCEAN_ACCESS_TOKEN.",
    other_variables=("DIGITALOCEAN_CONTEXT",),
    config_keys=("remote_identity",),
    self_release="deletes itself, with your key",
    verified="a fake, held to DigitalOcean's OpenAPI document",
)
