"""A Docker engine, through its own client, which knows the user's contexts, keys and credential helpers."""

from __future__ import annotations

import base64
import contextlib
import json
import os
import re
import subprocess
import tempfile
import time
from typing import Any, Callable, Iterator, Sequence, TypedDict

_CALL_SECONDS = 120
_PULL_PAUSES = (1, 4)
_HUB_KEY = "https://index.docker.io/v1/"
# The variables by which the client chooses its engine.
ENGINE_VARIABLES = ("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "DOCKER_CERT_PATH", "DOCKER_TLS_VERIFY")

_SILENT = "connect to the docker (daemon|api)|error during connect"
_LOGIN_REFUSED = "unauthorized|denied|no basic auth|authentication required|forbidden"
_NO_SUCH_IMAGE = "not found|manifest unknown|does not exist|invalid reference|must be lowercase|no such host"
_LAYER = re.compile(r"([0-9a-f]{12}): (.*)")


class Login(TypedDict):
    server: str
    username: str
    password: str


class Blueprint(TypedDict):
    """A node's container. It holds no secret of ours."""

    name: str
    image: str
    may_refresh: bool
    options: list[str]
    command: list[str]  # for bash
    furnishing: list[str]  # for `sh -c`, once, as root


class EngineError(Exception):
    """`blame` is `request`, which would fail anywhere; `machine`, for its kind; or `engine`."""

    def __init__(self, message: str, blame: str = "engine", hint: str | None = None) -> None:
        super().__init__(message)
        self.blame = blame
        self.hint = hint


class EngineSilent(EngineError):
    """There was no answer, so nothing is known of what the call did."""


class Engine:
    def __init__(self, environment: dict[str, str], through: Sequence[str] = ()) -> None:
        self._environment = environment
        self._client = [*through, "docker"]

    def command(self) -> list[str]:
        """The client's command line, for a caller with another environment."""
        chosen = [
            f"{name}={self._environment[name]}" for name in ENGINE_VARIABLES if name in self._environment
        ]
        return ["env", "-u", "DOCKER_HOST", "-u", "DOCKER_CONTEXT", *chosen, *self._client]

    def run(self, *arguments: str, seconds: float | None = _CALL_SECONDS) -> str:
        with self._start(arguments, subprocess.PIPE) as client:
            try:
                output, errors = client.communicate(timeout=seconds)
            except subprocess.TimeoutExpired:
                client.kill()
                raise EngineSilent(f"`docker {arguments[0]}` did not answer in {seconds:g} s") from None
        if client.returncode:
            raise _failure(errors or output)
        return output.strip()

    def inspect(self, kind: str, *names: str) -> list[dict[str, Any]]:
        """Those that exist. Only the engine's own word counts for one that does not."""
        try:
            found: list[dict[str, Any]] = json.loads(self.run(kind, "inspect", "--", *names))
        except EngineError as error:
            if not _says(error, f"no such {kind}"):
                raise
            return [each for name in names for each in self.inspect(kind, name)] if names[1:] else []
        return found

    def fetch(self, blueprint: Blueprint, login: Login | None, tell: Callable[[str], None]) -> str | None:
        """A warning, if any. An image that was built here, or is named by its digest, is taken as it is."""
        image = blueprint["image"]
        try:
            held = self.inspect("image", image)
        except EngineError as error:
            raise _pull_failure(image, error, login) from None
        if held and not (blueprint["may_refresh"] and _was_pulled(held[0]) and "@" not in image):
            return None
        pauses = list(_PULL_PAUSES)
        while True:
            try:
                self._pull(image, login, tell)
                return None
            except EngineError as error:
                failure = _pull_failure(image, error, login)
                if held and not (login and _says(error, _LOGIN_REFUSED)):
                    return f"using the copy of {image} that is there, since the pull failed: {error}"
                if not pauses or failure.blame != "engine" or isinstance(failure, EngineSilent):
                    raise failure from None
                time.sleep(pauses.pop(0))

    def make(self, blueprint: Blueprint, options: Sequence[str] = ()) -> None:
        """Makes and starts the container, going on from wherever an earlier call was cut short."""
        name, image = blueprint["name"], blueprint["image"]
        ours = ("--name", name, "--pull=never", "--entrypoint=bash", "--no-healthcheck", "--stop-signal=TERM")
        try:
            self.run("create", *ours, *options, *blueprint["options"], "--", image, *blueprint["command"])
        except EngineSilent:
            raise
        except EngineError as error:
            if not _says(error, "is already in use by container"):
                message = f"Docker refuses to create the container: {error}"
                raise EngineError(message, "request", "Check `docker.run_options`.") from None
        self.start(blueprint)
        # An engine may allow no root, and then the task does without what this prepares.
        with contextlib.suppress(EngineError):
            self.run("exec", "--user=0", name, "sh", "-c", *blueprint["furnishing"])

    def start(self, blueprint: Blueprint) -> None:
        try:
            self.run("start", blueprint["name"])
        except EngineError as error:
            if _says(error, '"bash": executable file not found'):
                raise EngineError(f"{blueprint['image']} has no bash, which tasks need", "request") from None
            if _says(error, "could not select device driver"):
                hint = "Install the NVIDIA Container Toolkit there."
                raise EngineError("its Docker cannot give GPUs to a container", hint=hint) from None
            raise type(error)(f"cannot start the container: {error}") from None

    def stop(self, *names: str) -> None:
        self._unless_gone("stop", *names)

    def remove(self, *names: str) -> None:
        self._unless_gone("rm", "--force", "--volumes", *names)

    def remove_networks(self, *names: str) -> None:
        self._unless_gone("network", "rm", *names)

    def _unless_gone(self, *arguments: str) -> None:
        try:
            self.run(*arguments)
        except EngineError as error:
            if not _says(error, "no such (container|network)|network .* not found"):
                raise

    def _pull(self, image: str, login: Login | None, tell: Callable[[str], None]) -> None:
        layers: dict[str, str] = {}
        said = ""
        tell(f"pulling {image}")
        with contextlib.ExitStack() as stack:
            secrets = stack.enter_context(contextlib.ExitStack())
            config = ["--config", secrets.enter_context(self._config_with(login))] if login else []
            client = stack.enter_context(self._start([*config, "pull", "--", image], subprocess.STDOUT))
            stack.callback(client.kill)
            for line in client.stdout or ():
                if layer := _LAYER.match(line):
                    secrets.close()
                    layers[layer[1]] = layer[2]
                    done = sum(state in ("Pull complete", "Already exists") for state in layers.values())
                    tell(f"pulling {image}" + (f": {done} of {len(layers)} layers done" if done else ""))
                else:
                    said = line.strip() or said
            if client.wait():
                raise _failure(said)

    @contextlib.contextmanager
    def _config_with(self, login: Login) -> Iterator[str]:
        """`docker login` would leave the password in the machine's key store or the user's config."""
        own = config_folder(self._environment)
        pair = base64.b64encode(f"{login['username']}:{login['password']}".encode()).decode()
        server = _HUB_KEY if login["server"] == "docker.io" else login["server"]
        config = {"auths": {server: {"auth": pair}}, "currentContext": current_context(self._environment)}
        with tempfile.TemporaryDirectory(
            dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None
        ) as folder:
            with open(os.path.join(folder, "config.json"), "w") as file:
                json.dump(config, file)
            for name in ("contexts", "ca.pem", "cert.pem", "key.pem"):
                if os.path.exists(os.path.join(own, name)):
                    os.symlink(os.path.join(own, name), os.path.join(folder, name))
            yield folder

    def _start(self, arguments: Sequence[str], errors: int) -> subprocess.Popen[str]:
        try:
            return subprocess.Popen(
                [*self._client, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=errors,
                env=self._environment,
                encoding="utf-8",
                errors="replace",
            )
        except OSError as error:
            cause = "Docker is not installed" if isinstance(error, FileNotFoundError) else str(error)
            raise EngineSilent(cause, hint="Install it, or launch without a container image.") from None


def config_folder(environment: dict[str, str]) -> str:
    return environment.get("DOCKER_CONFIG") or os.path.join(environment.get("HOME", "/"), ".docker")


def current_context(environment: dict[str, str]) -> str:
    if environment.get("DOCKER_HOST"):
        return "default"
    try:
        with open(os.path.join(config_folder(environment), "config.json"), "rb") as file:
            chosen = json.loads(file.read()).get("currentContext")
    except (OSError, ValueError, AttributeError):
        chosen = None
    return environment.get("DOCKER_CONTEXT") or chosen or "default"


def chosen_engine(environment: dict[str, str]) -> dict[str, str]:
    """Variables that go on naming today's engine, whatever `docker context use` does later."""
    chosen = {name: environment[name] for name in ENGINE_VARIABLES if environment.get(name)}
    chosen.pop("DOCKER_CONTEXT", None)
    context = {} if "DOCKER_HOST" in chosen else {"DOCKER_CONTEXT": current_context(environment)}
    return {**chosen, **context}


def with_engine(environment: dict[str, str], chosen: dict[str, str]) -> dict[str, str]:
    return {**{name: value for name, value in environment.items() if name not in ENGINE_VARIABLES}, **chosen}


def _was_pulled(image: dict[str, Any]) -> bool:
    """The containerd store, Docker 29's default, gives digests to images that were built here too."""
    origin = image.get("Identity") or {}
    return bool(image.get("RepoDigests")) and bool(origin.get("Pull") or not origin.get("Build"))


def _says(error: object, pattern: str) -> bool:
    return re.search(pattern, str(error), re.IGNORECASE) is not None


def _failure(said: str) -> EngineError:
    lines = [line for line in said.splitlines() if line.strip() and not line.startswith("WARNING")]
    text = re.sub(
        r"^(docker: |Error response from daemon: |Error: )+", "", (lines or ["it gave no cause"])[0]
    )
    return (EngineSilent if _says(text, _SILENT) else EngineError)(text.rstrip("."))


def _pull_failure(image: str, error: EngineError, login: Login | None) -> EngineError:
    message = f"cannot pull {image}: {error}"
    if isinstance(error, EngineSilent):
        return error
    if _says(error, "no matching manifest|no match for platform"):
        return EngineError(message, "machine", "The image is not built for this machine's processor.")
    if _says(error, _LOGIN_REFUSED):
        whose = f"the login of {login['username']} at {login['server']}" if login else "whether it is private"
        hint = f"Check the name, and {whose} (SKYPILOT_DOCKER_USERNAME, _PASSWORD and _SERVER)."
        return EngineError(message, "request", hint)
    if _says(error, _NO_SUCH_IMAGE):
        return EngineError(message, "request", "Check its name and tag.")
    return EngineError(message)
