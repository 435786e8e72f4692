"""Gives a plain Ubuntu machine NVIDIA's driver, where its cloud has no image with one."""

from anysky.agent.tools.root_scripts import PACKAGED_PATH

LOG = "/var/log/anysky-nvidia.log"
NOTE = (
    "The nodes first install NVIDIA's driver, under NVIDIA's licence. That takes minutes, and brings no CUDA "
    f"toolkit. If they see no GPU, {LOG} says why."
)

# The closed modules of branch 580 are the last that drive every card from the P100 to the H200.
_BRANCH = 580
_TOOLKIT = "https://nvidia.github.io/libnvidia-container"

_PREAMBLE = f"""
exec >{LOG} 2>&1
export PATH={PACKAGED_PATH} DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
packages() {{
  for pause in 5 20 0; do
    apt-get update && apt-get -o DPkg::Lock::Timeout=300 install -y "$@" && return
    sleep $pause
  done
  false
}}
"""
# CUDA cannot start on a board with NVSwitches until the fabric manager runs.
_DRIVER = f"""
packages "linux-headers-$(uname -r)" nvidia-headless-{_BRANCH}-server nvidia-utils-{_BRANCH}-server || exit
modprobe -r nouveau
modprobe nvidia && nvidia-smi || exit
if [ -n "$(ls /proc/driver/nvidia-nvswitch/devices)" ]; then
  packages nvidia-fabricmanager-{_BRANCH} && systemctl enable --now nvidia-fabricmanager
fi
"""
_FOR_DOCKER = f"""
key=/usr/share/keyrings/anysky-nvidia.asc list=/etc/apt/sources.list.d/anysky-nvidia.list
curl -fsSL --retry 3 --max-time 60 -o $key {_TOOLKIT}/gpgkey || exit
echo "deb [signed-by=$key] {_TOOLKIT}/stable/deb/$(dpkg --print-architecture) /" >$list
packages nvidia-container-toolkit
rm $list
"""

# Commands for `boot_script`. The second is for a machine whose cloud installs the driver.
INSTALL = _PREAMBLE + _DRIVER + _FOR_DOCKER
INSTALL_CONTAINER_TOOLKIT = _PREAMBLE + _FOR_DOCKER
