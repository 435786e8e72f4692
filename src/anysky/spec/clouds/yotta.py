from anysky.spec.cloud import Cloud

CLOUD = Cloud(
    name="yotta",
    title="Yotta",
    can=("images", "docker_images", "autodown"),
    driver="anysky.providers.clouds.yotta:Yotta",
    key_variables=("YOTTA_API_KEY",),
    key_files=("~/.yotta/config", "~/.yotta/credentials"),
    set_up="Make a key in Yotta's console, and run `yotta configure`, or set YOTTA_API_KEY.",
    config_keys=("remote_identity",),
    self_release="deletes itself, with your key",
    verified="a fake, whose requests are held to Yotta's SDK. Its replies met Yotta's OpenAPI document once",
)
