"""A fake cloud's machines: only states, or with a machine of the `vms` bed or a container behind each."""

import contextlib
import secrets
import shlex
import time

from tests.beds.ec2_guests import Guest

_LET_IN = """
id "$user" >/dev/null 2>&1 || useradd -m -s /bin/bash -p '*' "$user"
echo "$user ALL=(ALL) NOPASSWD: ALL" >/etc/sudoers.d/cloud
home=$(getent passwd "$user" | cut -d: -f6)
mkdir -p "$home/.ssh" && printf '%s\\n' "$keys" >>"$home/.ssh/authorized_keys"
chown -R "$user:" "$home/.ssh"
"""


class Machine:
    """`state` is pending, running, stopping, stopped or gone. `fields` is for the fake's own use."""

    ssh_port = 22

    def __init__(self, id, name, fields):
        self.id, self.name, self.fields = id, name, fields
        self.created_at = time.time()
        self.forced_state = None  # `odd` stands for a status that the contract lacks
        self.faults = []
        self._state = "stopped"
        self._address = f"10.78.{secrets.randbelow(250) + 1}.{secrets.randbelow(250) + 1}"

    @property
    def state(self):
        return self.forced_state or self._state

    @property
    def address(self):
        return self._address if self._state == "running" else None

    @property
    def internal_address(self):
        return self.address

    def start(self):
        self._state = "running"

    def stop(self):
        self._state = "stopped"

    def delete(self):
        self._state, self.forced_state = "gone", None

    def settle(self):
        """Waits for what was asked of it."""


class Vm(Machine):
    """It runs `user_data`, a script, at its first boot. Only port 22 and `ports` are open to the outside."""

    def __init__(self, id, name, fields, user_data, user, keys, ports):
        super().__init__(id, name, fields)
        self.guest = Guest(f"c-{secrets.token_hex(5)}", None, is_real=True)
        self.faults = self.guest.faults
        self._ports = ["22", *ports]
        settings = f"user={shlex.quote(user)} keys={shlex.quote(chr(10).join(keys))}"
        given = f"printf %s {shlex.quote(user_data)} >given && chmod 700 given && exec ./given" * bool(
            user_data
        )
        self._first_boot = f"#!/bin/sh\n{settings}{_LET_IN}{given}\n".encode()

    @property
    def state(self):
        passing = self.guest.passing and ("pending" if self.guest.is_on else "stopping")
        return self.forced_state or passing or self._state

    @property
    def address(self):
        return self.guest.public

    @property
    def internal_address(self):
        return self.guest.private

    def start(self):
        if not self.guest.is_on:
            self.guest.boot(self._first_boot, self._ports)
        super().start()

    def stop(self):
        if self.guest.is_on:
            self.guest.halt(keep_disk=True)
        super().stop()

    def delete(self):
        if not self.guest.is_gone:
            self.guest.halt(keep_disk=False)
        super().delete()

    def settle(self):
        self.guest.settle()


class Container(Machine):
    """On the docker bed. `published` maps its ports to the host's."""

    def __init__(self, id, name, fields, engine, image, entrypoint, arguments, env, ports):
        super().__init__(id, name, fields)
        self._engine, self._name, self._address = engine, f"cloud-{secrets.token_hex(5)}", engine.address
        self.published = {}
        options = [f"--env={key}={value}" for key, value in env.items()] + [f"-p{port}" for port in ports]
        options += [f"--entrypoint={entrypoint}"] if entrypoint else []
        engine("create", "--name", self._name, *options, image, *arguments)

    @property
    def ssh_port(self):
        return self.published.get(22)

    def run(self, script):
        return self._engine("exec", self._name, "sh", "-c", script)

    def start(self):
        self._engine("start", self._name)
        rows = self._engine("port", self._name).splitlines()
        self.published = {int(row.partition("/")[0]): int(row.rpartition(":")[2]) for row in rows}
        super().start()

    def stop(self):
        with contextlib.suppress(RuntimeError):
            self._engine("kill", self._name)
        super().stop()

    def delete(self):
        if self._state != "gone":
            self._engine("rm", "--force", self._name)
        super().delete()
