from anysky.spec.cloud import Cloud

CLOUD = Cloud(
    name="ibm",
    title="IBM Cloud",
    can=("stop", "stop_spot", "spot", "multi_node", "ports", "images", "docker_images", "autodown"),
    driver="anysky.providers.clouds.ibm.driver:Ibm",
    key_variables=("IBMCLOUD_API_KEY", "IBM_CREDENTIALS_FILE"),
    key_files=("~/.ibm/credentials.yaml", "~/ibm-credentials.env"),
    set_up="Make a key at cloud.ibm.com/iam/apikeys, and put `iam_api_key: KEY` in ~/.ibm/credentials.yaml.",
    path_variables=("IBM_CREDENTIALS_FILE",),
    config_keys=("remote_identity",),
    self_release="stops or deletes itself, with your key",
    spot_notice="none but the shutdown, of up to 30 s",
    verified="a fake, held to the calls and models of IBM's SDK ibm-vpc 0.36.1",
)
