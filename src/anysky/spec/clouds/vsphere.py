from anysky.spec.cloud import Cloud

CLOUD = Cloud(
    name="vsphere",
    title="vSphere",
    can=("stop", "multi_node", "ports", "images", "docker_images", "autodown"),
    driver="anysky.providers.clouds.vsphere.driver:Vsphere",
    has_catalog=False,
    key_files=("~/.vsphere/credential.yaml",),
    set_up="List `vcenters`, each with a name, a username and a password, in ~/.vsphere/credential.yaml.",
    config_keys=("datastore", "template"),
    power_off_ends_billing=True,
    self_release="stops itself",
    verified="a fake, held to the types and methods of VMware's SDK pyvmomi 9.1",
)
