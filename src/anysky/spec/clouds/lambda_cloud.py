from anysky.spec.cloud import Cloud

CLOUD = Cloud(
    name="lambda",
    title="Lambda",
    can=("multi_node", "ports", "images", "docker_images", "autodown"),
    driver="anysky.providers.clouds.lambda_cloud:Lambda",
    key_variables=("LAMBDA_API_KEY",),
    key_files=("~/.lambda_cloud/lambda_keys",),
    set_up="Make a key at cloud.lambda.ai/api-keys, and put `api_key = KEY` in ~/.lambda_cloud/lambda_keys.",
    config_keys=("remote_identity",),
    self_release="deletes itself, with your key",
    verified="a fake, held to a copy of Lambda's OpenAPI document 1.10.0",
)
