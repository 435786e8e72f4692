from anysky.spec.cloud import Cloud

CLOUD = Cloud(
    name="scp",
    title="Samsung Cloud Platform",
    can=("multi_node", "ports", "images", "docker_images", "autodown"),
    driver="anysky.providers.clouds.scp.driver:Scp",
    key_variables=("SCP_TF_ACCESS_KEY",),
    key_files=("~/.scpconf/credentials.json", "~/.scp/scp_credential"),
    set_up='Put {"access-key": ..., "secret-key": ...} of SCP v2 in ~/.scpconf/credentials.json.',
    other_variables=("SCP_TF_SECRET_KEY", "SCP_TF_AUTH_URL", "SCP_TF_ACCOUNT_ID"),
    config_keys=("subnet",),
    self_release="cannot: only the server ends its billing",
    verified="a fake, held to Samsung's OpenAPI documents 1.0; signatures match its Go client's",
    caveat="only the second generation of SCP is supported, and the catalog's prices are of the first",
)
