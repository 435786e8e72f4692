from anysky.spec.cloud import Cloud

CLOUD = Cloud(
    name="aws",
    title="AWS",
    can=("stop", "spot", "multi_node", "ports", "images", "docker_images", "autodown"),
    driver="anysky.providers.clouds.aws.driver:Aws",
    volume_types=("aws-ebs",),
    other_variables=("AWS_*",),
    other_files=("~/.aws/credentials", "~/.aws/config"),
    config_keys=(
        *("capabilities", "disk_encrypted", "labels", "post_provision_runcmd"),
        *("prioritize_reservations", "specific_reservations", "remote_identity"),
        *("vpc_name", "vpc_names", "subnet_names", "security_group_name"),
        *("ssh_proxy_command", "ssh_user", "use_internal_ips", "use_ssm"),
    ),
    power_off_ends_billing=True,
    self_release="powers off",
    spot_notice="2 min",
    verified="moto, behind a proxy that adds EC2's faults",
)
