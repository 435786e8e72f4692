from anysky.spec.cloud import Cloud

CLOUD = Cloud(
    name="verda",
    title="Verda",
    can=("spot", "images", "docker_images", "autodown"),
    driver="anysky.providers.clouds.verda:Verda",
    key_variables=("VERDA_CLIENT_ID", "DATACRUNCH_CLIENT_ID"),
    key_files=("~/.verda/config.json", "~/.verda/credentials", "$VERDA_SHARED_CREDENTIALS_FILE"),
    set_up="Make Cloud API credentials in Verda's console, and set VERDA_CLIENT_ID and VERDA_CLIENT_SECRET.",
    other_variables=(
        "VERDA_CLIENT_SECRET",
        "DATACRUNCH_CLIENT_SECRET",
        "VERDA_PROFILE",
        "VERDA_SHARED_CREDENTIALS_FILE",
    ),
    path_variables=("VERDA_SHARED_CREDENTIALS_FILE",),
    config_keys=("remote_identity",),
    self_release="deletes itself, with your key",
    spot_notice="none",
    verified="a fake, held to the calls and models of Verda's Python SDK 1.25.0",
)
