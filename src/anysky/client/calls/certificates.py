"""Reads a service's certificate and key, and checks that they belong together."""

import ssl
import tempfile
from pathlib import Path

from anysky.api.services import Certificate
from anysky.errors import InvalidInputError
from anysky.spec.service import Tls
from anysky.spec.text import decoded

_MAX_PEM_BYTES = 100_000


def read_certificate(tls: Tls) -> Certificate:
    chain, key = Path(tls.certfile).expanduser(), Path(tls.keyfile).expanduser()
    certificate = Certificate(_read_pem(chain, "certfile"), _read_pem(key, "keyfile"))
    with tempfile.TemporaryDirectory() as folder:
        both = Path(folder, "both.pem")
        both.write_text(certificate.chain + certificate.key)
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(both, password="")
        except ssl.SSLError as error:
            problem = f"`service.tls`: {chain} and {key} are not a certificate and its key."
            raise InvalidInputError(
                problem, "Both must be in PEM, and the key without a password."
            ) from error
    return certificate


def _read_pem(file: Path, key: str) -> str:
    try:
        with file.open("rb") as opened:
            content = opened.read(_MAX_PEM_BYTES + 1)
    except OSError as error:
        raise InvalidInputError(f"`service.tls.{key}`: cannot read {file}: {error.strerror}.") from error
    if len(content) > _MAX_PEM_BYTES:
        raise InvalidInputError(f"`service.tls.{key}`: {file} is over {_MAX_PEM_BYTES:,} bytes.")
    return pem_text(content)


def pem_text(content: bytes) -> str:
    """OpenSSL takes only ASCII, and a bundle's comments may hold more."""
    return decoded(content, "ignore").encode("ascii", "ignore").decode().rstrip("\n") + "\n"
