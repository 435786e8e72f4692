from anysky.spec.cloud import Cloud

CLOUD = Cloud(
    name="nebius",
    title="Nebius",
    can=("stop", "stop_spot", "spot", "multi_node", "ports", "images", "docker_images", "autodown"),
    driver="anysky.providers.clouds.nebius.driver:Nebius",
    key_variables=("NEBIUS_IAM_TOKEN",),
    key_files=("~/.nebius/credentials.json", "~/.nebius/NEBIUS_IAM_TOKEN.txt", "~/.nebius/config.yaml"),
    set_up="Run `nebius profile create`, or put a service account's key in ~/.nebius/credentials.json.",
    other_variables=("NEBIUS_PROFILE",),
    config_keys=(
        "disk_encrypted",
        "domain",
        "region_configs",
        "security_group_name",
        "ssh_proxy_command",
        "tenant_id",
        "use_internal_ips",
        "use_personal_pricing",
        "use_static_ip_address",
    ),
    power_off_ends_billing=True,
    self_release="stops itself",
    spot_notice="none but the shutdown, of up to 60 s",
    verified="a fake, held to the protobuf descriptors in Nebius's SDK 0.6.29, which lack the REST paths",
)
