"""The agent as one zipapp, named after its content."""

import functools
import hashlib
import io
import zipfile
from pathlib import Path
from typing import NamedTuple

import anysky.agent


class Bundle(NamedTuple):
    name: str
    content: bytes


@functools.cache
def agent_bundle() -> Bundle:
    package = Path(anysky.agent.__file__).parent
    sources = {
        f"anysky/agent/{file.relative_to(package).as_posix()}": file.read_bytes()
        for file in package.rglob("*")
        if file.suffix in (".py", ".txt")
    }
    sources["__main__.py"] = sources.pop("anysky/agent/__main__.py")
    sources["anysky/__init__.py"] = b""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, source in sorted(sources.items()):
            # Not compressed, since a node's Python may lack zlib; undated, so that the name is stable.
            archive.writestr(zipfile.ZipInfo(name), source)
    content = buffer.getvalue()
    return Bundle(f"agent-{hashlib.sha256(content).hexdigest()[:12]}.pyz", content)
