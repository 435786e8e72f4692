from anysky.spec.cloud import Cloud

CLOUD = Cloud(
    name="azure",
    title="Azure",
    can=("stop", "stop_spot", "spot", "multi_node", "ports", "images", "docker_images", "autodown"),
    driver="anysky.providers.clouds.azure.driver:Azure",
    key_variables=("AZURE_CLIENT_SECRET", "AZURE_FEDERATED_TOKEN_FILE"),
    key_files=("~/.azure/azureProfile.json", "$AZURE_CONFIG_DIR/azureProfile.json"),
    set_up="Run `az login`, or set AZURE_TENANT_ID, AZURE_CLIENT_ID, AZURE_CLIENT_SECRET and "
    "AZURE_SUBSCRIPTION_ID.",
    other_variables=("AZURE_*", "AAD_*"),
    path_variables=("AZURE_CONFIG_DIR", "AZURE_FEDERATED_TOKEN_FILE"),
    config_keys=(
        *("capabilities", "labels", "remote_identity", "resource_group_vm", "ssh_proxy_command"),
        *("use_internal_ips", "vpc_name"),
    ),
    self_release="stops or deletes itself, with an identity that reaches only its own machine",
    spot_notice="30 s",
    verified="a fake, held to the operations and models of the official Python SDK",
)
