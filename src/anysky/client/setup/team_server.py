"""The task that runs a team's server on a cluster, and what is needed to reach it."""

import contextlib
import datetime
import secrets
import zipfile
from collections.abc import Iterator
from importlib import resources
from importlib.metadata import distribution
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from anysky.api.team import TOKEN_PREFIX
from anysky.home import ensure_home
from anysky.version import __version__

_SETUP = r"""
set -e
umask 077
mkdir -p ~/anysky-server && cd ~/anysky-server
printf %s "$ANYSKY_TLS_CERT" > tls.crt
printf %s "$ANYSKY_TLS_KEY" > tls.key
if [ "$(python3 -P -c 'import anysky.server.app; print(anysky.__version__)' 2>/dev/null)" = "$VERSION" ]; then
  command -v python3 > python
else
  [ -x venv/bin/python ] || uv venv --quiet --python '>=3.11' venv
  wheel=$(ls ~/sky_workdir/*.whl)
  uv pip install --quiet --python venv --compile-bytecode --reinstall-package anysky "$wheel[aws,solver]"
  echo "$PWD/venv/bin/python" > python
fi
"""
_RUN = r"""
cd ~/anysky-server
unset ANYSKY_TLS_CERT ANYSKY_TLS_KEY
export ANYSKY_HOME=$PWD/state
until "$(cat python)" -P -m anysky api start --deploy --foreground --port "$PORT" \
  --tls-cert tls.crt --tls-key tls.key
do sleep 2; done
"""


class Keys(msgspec.Struct):
    """They are kept, so that deploying again upgrades the server and signs nobody out."""

    certificate: str
    key: str
    first_token: str


def keys_for(name: str) -> tuple[Keys, Path]:
    """Also the file with the certificate alone, which users need."""
    folder = ensure_home() / "deployed"
    folder.mkdir(mode=0o700, exist_ok=True)
    if not (file := folder / f"{name}.json").exists():
        file.touch(mode=0o600)
        file.write_bytes(msgspec.json.encode(Keys(*_self_signed(), TOKEN_PREFIX + secrets.token_urlsafe(32))))
    keys = msgspec.json.decode(file.read_bytes(), type=Keys)
    file.with_suffix(".crt").write_text(keys.certificate)
    return keys, file.with_suffix(".crt")


@contextlib.contextmanager
def server_task(keys: Keys, infra: str, port: int, cpus: str, memory: str) -> Iterator[dict[str, object]]:
    with TemporaryDirectory(prefix="anysky-") as workdir:
        pack_wheel(Path(workdir))
        yield {
            "name": "anysky-server",
            "resources": {"infra": infra, "cpus": cpus, "memory": memory, "disk_size": 64, "ports": port},
            "workdir": workdir,
            "envs": {"PORT": str(port), "VERSION": __version__},
            "secrets": {
                "ANYSKY_TLS_CERT": keys.certificate,
                "ANYSKY_TLS_KEY": keys.key,
                "ANYSKY_FIRST_TOKEN": keys.first_token,
            },
            "setup": _SETUP,
            "run": _RUN,
        }


def pack_wheel(folder: Path) -> Path:
    """Of the very code that runs here, which may be in no registry."""
    package = Path(str(resources.files("anysky")))
    own, about = distribution("anysky"), f"anysky-{__version__}.dist-info"
    files = {
        f"anysky/{path.relative_to(package).as_posix()}": path.read_bytes()
        for path in sorted(package.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    }
    files |= {
        f"{about}/{name}": (own.read_text(name) or "").encode()
        for name in ("METADATA", "WHEEL", "entry_points.txt")
    }
    files[f"{about}/RECORD"] = "".join(f"{name},,\n" for name in (*files, f"{about}/RECORD")).encode()
    wheel = folder / f"anysky-{__version__}-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return wheel


def _self_signed() -> tuple[str, str]:
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "anysky")])
    validity = (now - datetime.timedelta(days=1), now + datetime.timedelta(days=3650))
    draft = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), *validity)
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return draft.sign(key, hashes.SHA256()).public_bytes(pem).decode(), private.decode()
