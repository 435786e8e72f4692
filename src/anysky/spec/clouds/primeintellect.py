from anysky.spec.cloud import Cloud

CLOUD = Cloud(
    name="primeintellect",
    title="Prime Intellect",
    can=("spot", "ports", "docker_images", "autodown"),
    driver="anysky.providers.clouds.primeintellect.driver:PrimeIntellect",
    key_variables=("PRIME_API_KEY",),
    key_files=("~/.prime/config.json",),
    set_up="Run `prime login`, or set PRIME_API_KEY. The key must be able to write instances and SSH keys.",
    other_variables=("PRIME_TEAM_ID", "PRIME_CONTEXT"),
    config_keys=("remote_identity",),
    self_release="deletes itself, with your key",
    spot_notice="none",
    verified="a fake, held to a third party's copy of its OpenAPI document and to its SDK's models",
)
