"""Shell scripts, for root, that give a machine or a container of ours what tasks expect of it."""

from anysky.agent.tools.shims import SHIMS

PACKAGED_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"

UNATTENDED_APT = """
if [ -d /etc/apt/apt.conf.d ]; then
  printf '%s\\n' 'APT::Periodic::Enable "0";' 'APT::Get::Assume-Yes "true";' 'DPkg::Lock::Timeout "300";' \\
    'DPkg::Options { "--force-confdef"; "--force-confold"; };' >/etc/apt/apt.conf.d/99anysky
  [ ! -d /etc/needrestart/conf.d ] || echo '$nrconf{restart} = "l";' >/etc/needrestart/conf.d/anysky.conf
  echo 'debconf debconf/frontend select Noninteractive' | debconf-set-selections
fi
"""

# Its argument is `docker` or `compiler`. It prints only what went wrong.
INSTALL = (
    f"PATH={PACKAGED_PATH}"
    + """
export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
exec 9>/run/anysky-install.lock </dev/null && flock 9
case $1 in
  docker) mark=dockerd debs=docker.io rpms=docker ;;
  *) mark=g++ debs=build-essential rpms='gcc gcc-c++ make' ;;
esac
packages() {
  if command -v apt-get; then
    for try in 1 2 3; do apt-get update && break; sleep $try; done
    [ $mark = dockerd ] || ! apt-get -s install python3-dev || debs="$debs python3-dev"
    apt-get -o DPkg::Lock::Timeout=300 install -y $debs
  elif command -v zypper; then zypper -n install $rpms
  else yum install -y $rpms
  fi
}
run_engine() {
  docker version >/dev/null 2>&1 || systemctl enable --now docker || service docker start || return
  for try in $(seq 150); do docker version >/dev/null 2>&1 && return; sleep 0.2; done
  echo 'its engine does not start'; false
}
log=/var/log/anysky-install.log
{
  { command -v $mark && { [ $mark = dockerd ] || command -v make; }; } || packages
} >$log 2>&1 9>&- && { [ $mark != dockerd ] || run_engine >>$log 2>&1 9>&-; } && exit 0
tail -n 3 $log >&2
exit 1
"""
)

# Its arguments are the node's folder, and those that the task fills. Process 1 runs as the task's user.
# For an image with no sudo, a setuid chroot makes that user root, and the agent's stand-in does the rest.
FURNISH_CONTAINER = f"""
PATH=$PATH:{PACKAGED_PATH} node=$1
shift
while read -r key value _; do
  case $key in Uid:) user=$value ;; Gid:) group=$value ;; esac
done </proc/1/status
{UNATTENDED_APT}
[ "$user" != 0 ] || exit 0
for folder; do
  [ -n "$(ls -A "$folder" 2>/dev/null)" ] || {{ mkdir -p "$folder" && chown "$user:$group" "$folder"; }}
done
[ ! -e /dev/fuse ] || chmod 666 /dev/fuse
grep -q "^[^:]*:[^:]*:$user:" /etc/passwd || {{
  echo "anysky:x:$user:$group::$node/home:/bin/bash" >>/etc/passwd
  echo 'anysky:*:1::::::' >>/etc/shadow
}}
mkdir -p /etc/sudoers.d /usr/local/libexec/anysky
(umask 337 && printf '%s\\n' 'Defaults !fqdn' "#$user ALL=(ALL) NOPASSWD: ALL" >/etc/sudoers.d/anysky)
if ! command -v sudo && chroot --userspec=0:0 --skip-chdir / true; then
  raise=/usr/local/libexec/anysky/chroot
  cp "$(command -v chroot)" $raise && chown "0:$group" $raise && chmod 4750 $raise
  printf '%s\\n' '#!/bin/sh' "export SUDO_UID=$user SUDO_GID=$group HOME=/root" \\
    "exec $raise --userspec=0:0 --skip-chdir / /bin/sh $node/{SHIMS}/sudo \\"\\$@\\"" >/usr/bin/sudo
  chmod 755 /usr/bin/sudo
fi
"""
