from anysky.spec.cloud import Cloud

CLOUD = Cloud(
    name="cudo",
    title="Cudo Compute",
    can=("multi_node", "ports", "images", "docker_images", "autodown"),
    driver="anysky.providers.clouds.cudo:Cudo",
    key_variables=("CUDO_API_KEY",),
    key_files=("~/.config/cudo/cudo.yml",),
    set_up="Run `cudoctl init`, or set CUDO_API_KEY and CUDO_PROJECT_ID.",
    other_variables=("CUDO_PROJECT_ID",),
    config_keys=("remote_identity",),
    self_release="deletes itself, with your key",
    verified="a fake, held to Cudo's Swagger document of January 2025",
    caveat="Cudo is reported to have closed this API in March 2026. The driver follows that of January 2025.",
)
