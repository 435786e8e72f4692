"""anysky runs a task on the cheapest capacity among your clouds and your own machines."""

from anysky.version import __version__ as __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from anysky._public import *  # noqa: F403
else:
    # Python asks for these here before it imports the submodule of that name.
    _SUBMODULES = (
        "_public",
        "aio",
        "clouds",
        "errors",
        "exceptions",
        "home",
        "jobs",
        "serve",
        "version",
        "volumes",
    )

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return __import__(f"anysky.{name}", fromlist=[name])
        if name == "__all__" or not name.startswith("_"):
            public = __getattr__("_public")
            if name == "__all__" or name in public.__all__:
                return getattr(public, name)
            raise __import__("anysky.spec.left_out", fromlist=["absence"]).absence(name)
        raise AttributeError(f"module 'anysky' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __getattr__("__all__")
