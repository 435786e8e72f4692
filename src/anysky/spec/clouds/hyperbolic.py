from anysky.spec.cloud import Cloud

CLOUD = Cloud(
    name="hyperbolic",
    title="Hyperbolic",
    can=("ports", "docker_images", "autodown"),
    driver="anysky.providers.clouds.hyperbolic:Hyperbolic",
    key_variables=("HYPERBOLIC_API_KEY",),
    key_files=("~/.hyperbolic/api_key", "~/.hyperbolic/config.json"),
    set_up="Make a key at app.hyperbolic.ai/settings, and put it in ~/.hyperbolic/api_key.",
    config_keys=("remote_identity",),
    self_release="deletes itself, with your key",
    verified="a fake, held only to a transcription of the models in Hyperbolic's Go SDK",
)
