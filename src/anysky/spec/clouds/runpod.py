from anysky.spec.cloud import Cloud

CLOUD = Cloud(
    name="runpod",
    title="RunPod",
    can=("ports", "images", "docker_images", "autodown"),
    driver="anysky.providers.clouds.runpod.driver:RunPod",
    volume_types=("runpod-network-volume",),
    key_variables=("RUNPOD_API_KEY",),
    key_files=("~/.runpod/config.toml",),
    set_up="Make a key at console.runpod.io/user/settings, and run `runpod config`, or set RUNPOD_API_KEY.",
    self_release="deletes itself, with the pod's own key",
    verified="a fake, held to RunPod's OpenAPI document for REST v2 of August 2026",
)
