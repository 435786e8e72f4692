"""For the fakes of clouds that rent containers: each runs the image that was asked for, on the docker bed."""

import secrets

from anysky.spec.containers import DEFAULT_CPU_IMAGE, DEFAULT_GPU_IMAGE
from tests.clouds.kit.fake import FakeCloud
from tests.clouds.kit.machines import Container, Machine

_STAND_INS = dict.fromkeys((DEFAULT_CPU_IMAGE, DEFAULT_GPU_IMAGE), "localhost/python:test")


class FakeContainerCloud(FakeCloud):
    """`own_variables` names those that tell a container its id and its own key, if the cloud has such."""

    own_variables = None

    def __init__(self, **options):
        super().__init__(**options)
        self.private_images = {}  # the user name and password that each needs

    def add_pod(self, name, *, image, entrypoint=None, arguments, env, ports, login=None, **fields):
        assert self.private_images.get(image) == ((login["username"], login["password"]) if login else None)
        id, fields = self.new_id(), {**fields, "own_key": secrets.token_hex(16)}
        if self.own_variables:
            env = {**env, **dict(zip(self.own_variables, (id, fields["own_key"]), strict=True))}
        if self.boots:
            stand_in = _STAND_INS.get(image, image)
            return self._add(
                Container(id, name, fields, self.engine, stand_in, entrypoint, arguments, env, ports)
            )
        machine = Machine(id, name, fields)
        machine.published = {port: 30000 + number for number, port in enumerate(ports)}
        return self._add(machine)

    def caller(self, call):
        """The container whose own key this call carries, if any."""
        key = call.headers.get("Authorization", "").removeprefix("Bearer ")
        return next((each for each in self.living if each.fields["own_key"] == key), None)

    def is_authorized(self, call):
        own = self.caller(call)
        return super().is_authorized(call) or (own is not None and own.id in call.path + call.body.decode())
