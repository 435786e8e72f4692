from anysky.spec.cloud import Cloud

_CONFIG_VARIABLES = ("OCI_CONFIG", "OCI_CONFIG_FILE", "OCI_CLI_CONFIG_FILE")

CLOUD = Cloud(
    name="oci",
    title="Oracle Cloud",
    can=("stop", "spot", "multi_node", "ports", "images", "docker_images", "autodown"),
    driver="anysky.providers.clouds.oci.driver:Oci",
    key_variables=_CONFIG_VARIABLES,
    key_files=("~/.oci/config",),
    set_up="Add an API key to your user in the console, and save the profile that it shows as ~/.oci/config.",
    other_variables=("OCI_CLI_PROFILE",),
    path_variables=_CONFIG_VARIABLES,
    config_keys=("region_configs",),
    self_release="cannot; only the server does it",
    spot_notice="none",
    verified="a fake, held to the official Python SDK's operations, models and signatures",
)
