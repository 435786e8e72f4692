from anysky.spec.cloud import Cloud

_FILE = "application_default_credentials.json"

CLOUD = Cloud(
    name="gcp",
    title="Google Cloud",
    can=("stop", "stop_spot", "spot", "multi_node", "ports", "images", "docker_images", "autodown"),
    driver="anysky.providers.clouds.gcp.driver:Gcp",
    volume_types=("gcp-pd",),
    key_variables=("GOOGLE_APPLICATION_CREDENTIALS", "GCE_METADATA_HOST"),
    key_files=(f"~/.config/gcloud/{_FILE}", f"$CLOUDSDK_CONFIG/{_FILE}", f"$APPDATA/gcloud/{_FILE}"),
    set_up="Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS.",
    other_variables=("GOOGLE_CLOUD_PROJECT", "CLOUDSDK_*"),
    path_variables=("CLOUDSDK_CONFIG",),
    config_keys=(
        *("capabilities", "labels", "remote_identity", "prioritize_reservations", "specific_reservations"),
        *("vpc_name", "subnet_names", "gpu_subnet_names", "enable_gvnic", "enable_gpu_direct"),
        *("use_internal_ips", "force_enable_external_ips", "ssh_proxy_command"),
        *("placement_policy", "managed_instance_group"),
    ),
    power_off_ends_billing=True,
    self_release="powers off; with a service account, deletes itself",
    spot_notice="2 min (TPUs: 30 s)",
    verified="a fake, held to Google's discovery documents",
)
