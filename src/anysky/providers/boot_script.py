"""The script that a new VM runs as root, once: it lets the server in, and guards the time before that."""

import shlex
from collections.abc import Sequence

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from anysky.agent.containers import container
from anysky.agent.folder import RESUME, SETTINGS
from anysky.agent.tools import root_scripts

# How long after each boot the server has to start the agent, before the node looks after itself.
BOOT_TIMER_SECONDS = 900

# cloud-init runs this at every later boot, and on a copy of the disk too: hence the instance's id.
_TIMER = f"""#!/bin/sh
. /etc/anysky-boot
[ "$instance" = "$(cat /var/lib/cloud/data/instance-id 2>/dev/null)" ] || exit 0
if [ "$1" != wait ]; then
  setsid "$0" wait </dev/null >/dev/null 2>&1 &
  exit 0
fi
sleep {BOOT_TIMER_SECONDS}
for node in "$home"/.anysky/host/nodes/*; do
  if [ -f "$node/{container.RECORD}" ]; then
    su - "$user" -c 'exec sh "$0"' "$node/{RESUME}" && exit 0
  fi
  [ -f "$node/{SETTINGS}" ] || continue
  [ -f "$node/{RESUME}" ] || exit 0
  exec su - "$user" -c 'exec sh "$0"' "$node/{RESUME}"
done
[ -z "$autostop" ] || poweroff
"""

# For Docker and the compiler, on an image that lacks them. A package's own scripts run under apt's lock.
_STAND_IN = """#!/bin/sh
name=${0##*/}
if [ ! -x "/usr/bin/$name" ] && [ -z "$DPKG_MAINTSCRIPT_PACKAGE" ]; then
  case $name in docker) part=docker what=Docker ;; *) part=compiler what='a compiler' ;; esac
  echo "anysky: installing $what, since this machine's image has no $name" >&2
  sudo -n sh /usr/local/libexec/anysky/install $part || { echo "anysky: cannot install $what" >&2; exit 127; }
fi
exec "/usr/bin/$name" "$@"
"""

# Some clouds run it again at each boot, which would wipe the node's jobs.
_ONCE = 'grep -qsF "$host_public" /etc/ssh/ssh_host_ed25519_key.pub && exit 0'

_PREPARE = f"""
PATH=$PATH:/usr/sbin:/sbin
id "$user" >/dev/null 2>&1 || useradd -m -s /bin/bash -p '*' "$user"
home=$(getent passwd "$user" | cut -d: -f6)
rm -rf "$home/.anysky/host/nodes"

printf "user='%s' home='%s' autostop='%s' instance='%s'\\n" "$user" "$home" "$autostop" \\
  "$(cat /var/lib/cloud/data/instance-id 2>/dev/null)" >/etc/anysky-boot
timer=/var/lib/cloud/scripts/per-boot/anysky-timer
mkdir -p "${{timer%/*}}" /etc/sudoers.d
printf %s {shlex.quote(_TIMER)} >"$timer"
chmod 755 "$timer" && "$timer"

(umask 337 && echo "$user ALL=(ALL) NOPASSWD: ALL" >/etc/sudoers.d/anysky)
{root_scripts.UNATTENDED_APT}
systemctl disable --now apt-daily.timer apt-daily-upgrade.timer 2>/dev/null
mkdir -p /etc/security/limits.d
for whom in '*' root; do
  printf '%s\\n' "$whom - nofile 1048576" "$whom - memlock unlimited"
done >/etc/security/limits.d/anysky.conf

groupadd -rf docker && usermod -aG docker "$user"
own=/usr/local/libexec/anysky
mkdir -p $own /usr/local/bin
printf %s {shlex.quote(root_scripts.INSTALL)} >$own/install
printf %s {shlex.quote(_STAND_IN)} >$own/stand-in && chmod 755 $own/stand-in
for name in docker make cc c++ gcc g++ "$(uname -m)-linux-gnu-gcc" "$(uname -m)-linux-gnu-g++"; do
  case $name in *-gnu-*) [ -d /etc/apt ] || continue ;; esac
  command -v "$name" >/dev/null || ln -s $own/stand-in "/usr/local/bin/$name"
done
"""

# The host key comes last, so a server that finds it finds all the rest done.
_LET_IN = """
umask 077
mkdir -p "$home/.ssh" && touch "$home/.ssh/authorized_keys"
sed -i '/ anysky$/d' "$home/.ssh/authorized_keys"
printf '\\n%s anysky\\n' "$login_key" >>"$home/.ssh/authorized_keys"
chown -R "$user:" "$home/.ssh"
restorecon -R "$home/.ssh" 2>/dev/null
key=/etc/ssh/ssh_host_ed25519_key
printf %s "$host_private" >$key && printf '%s\\n' "$host_public" >$key.pub
systemctl try-reload-or-restart ssh 2>/dev/null || systemctl try-reload-or-restart sshd 2>/dev/null
exit 0
"""


def boot_script(
    *, user: str, login_key: str, autostop: bool, commands: Sequence[str] = ()
) -> tuple[str, str]:
    """The script, and the public half of the host key that it installs. `commands` run before any login."""
    key, encoding = ed25519.Ed25519PrivateKey.generate(), serialization.Encoding
    private = key.private_bytes(
        encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
    )
    public = key.public_key().public_bytes(encoding.OpenSSH, serialization.PublicFormat.OpenSSH).decode()
    values = {
        "user": user,
        "autostop": "yes" if autostop else "",
        "login_key": login_key,
        "host_private": private.decode(),
        "host_public": public,
    }
    settings = "".join(f"{name}={shlex.quote(value)}\n" for name, value in values.items())
    own = "".join(f"sh -c {shlex.quote(command)} </dev/null\n" for command in commands)
    return f"#!/bin/sh\n{settings}{_ONCE}{_PREPARE}{own}{_LET_IN}", public
