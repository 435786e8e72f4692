"""The makers' releases that a node is given on first use, and how config changes them. Pure."""

from __future__ import annotations

from typing import NamedTuple

from anysky.agent.protocol.link import Refusal
from anysky.agent.protocol.messages import ToolSettings

# Their makers ship no binaries.
FROM_PACKAGES = ("curl", "wget", "rsync", "git")


class Release(NamedTuple):
    version: str
    programs: tuple[str, ...]
    url: str  # with {version}, and {platform} for the makers' name of the platform
    files: dict[str, tuple[str, str]]  # by our name of the platform: theirs, and the file's SHA-256
    is_static: bool = False  # its files run where the C library is musl too


class Pin(NamedTuple):
    tool: str
    title: str
    url: str
    sha256: str
    is_configured: bool  # config names the URL, so ANYSKY_OFFLINE does not rule it out

    @property
    def folder_name(self) -> str:
        return f"{self.tool}-{self.sha256[:12]}"


# fmt: off
RELEASES = {
    "python": Release(
        "3.11.16", (),
        "https://github.com/astral-sh/python-build-standalone/releases/download/20260814/"
        "cpython-{version}%2B20260814-{platform}-install_only_stripped.tar.gz",
        {
            "x86_64": ("x86_64-unknown-linux-gnu",
                       "3b437f08720d3ddd9c1904532476ec9fb373e800d1598c72c907dd6d5f29b79b"),
            "aarch64": ("aarch64-unknown-linux-gnu",
                        "6a250f5c9326eebaa528d5d132cd66ebd1d7540cf45ac703f19e13f41d1be9b6"),
            "x86_64-musl": ("x86_64-unknown-linux-musl",
                            "8aff4da777da0c10846ae602db71ce0419f4f70b46eb30f2b5c7bf8fb0db5bba"),
            "aarch64-musl": ("aarch64-unknown-linux-musl",
                             "24f6a6a45c2007cf4c883bef736a6d3776dc8895c7c38aae16d6cae1eb51b768"),
        },
    ),
    "uv": Release(
        "0.12.5", ("uv", "uvx"),
        "https://github.com/astral-sh/uv/releases/download/{version}/uv-{platform}-unknown-linux-musl.tar.gz",
        {
            "x86_64": ("x86_64", "a4742988791c9aeae68c78150d6cba762062ad2a47e53738c2779d2b596bfcdb"),
            "aarch64": ("aarch64", "8767a0e77f2cd45436401b1b42bf7e9ed5a4a91a74a5305d6fe93249d0f6dbc5"),
        },
        is_static=True,
    ),
    "conda": Release(
        "26.3.2-3", ("conda", "mamba"),
        "https://github.com/conda-forge/miniforge/releases/download/{version}/"
        "Miniforge3-{version}-Linux-{platform}.sh",
        {
            "x86_64": ("x86_64", "848194851a98903134187fbb4ab50efe87b003e0c0f808f97644b7524a62bf2c"),
            "aarch64": ("aarch64", "2c113a69297e612b01ca0f320c22a3107a11f2ab9b573d79ac868a175945ce29"),
        },
    ),
    # For our own use. Scripts that call it install it, and then rely on the shell hook that this adds.
    "micromamba": Release(
        "2.9.0-0", (),
        "https://github.com/mamba-org/micromamba-releases/releases/download/{version}/"
        "micromamba-linux-{platform}",
        {
            "x86_64": ("64", "366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3"),
            "aarch64": ("aarch64", "9f93b974adcb4d166996af969b6cd371287d1a3e52733704727884d9b74cb7a7"),
        },
    ),
    "rclone": Release(
        "1.75.2", ("rclone",),
        "https://downloads.rclone.org/v{version}/rclone-v{version}-linux-{platform}.zip",
        {
            "x86_64": ("amd64", "349ac8fba6ff65d6247043f1750cdcb518ec5d500ef91463a10d37c0ccdf3702"),
            "aarch64": ("arm64", "7e1e8d69654941b7b7df84ee74c5f7fb09cce7d5496947fb7bf16b55ff427d10"),
        },
        is_static=True,
    ),
    "aws": Release(
        "2.38.1", ("aws",),
        "https://awscli.amazonaws.com/awscli-exe-linux-{platform}-{version}.zip",
        {
            "x86_64": ("x86_64", "b11ed416d91f4251da363a17706938eeaf0e520745754c104c0c1890dd8363c7"),
            "aarch64": ("aarch64", "91360c0adb2ae508334ff657dce4787b598b443a11cf3dc58e08b74f12e16009"),
        },
    ),
    "gcloud": Release(
        "588.0.0", ("gcloud", "gsutil", "bq"),
        "https://dl.google.com/dl/cloudsdk/channels/rapid/downloads/"
        "google-cloud-cli-{version}-linux-{platform}.tar.gz",
        {
            "x86_64": ("x86_64", "e38ceac43022bb5a4d94d5a4a9c9c51f90f28c910b59a018ae07011e220c4412"),
            "aarch64": ("arm", "15d0365242d72caebda77647642ae73f68bde10b1f71338c8a704aea200d8ab1"),
        },
    ),
    "kubectl": Release(
        "1.37.1", ("kubectl",),
        "https://dl.k8s.io/release/v{version}/bin/linux/{platform}/kubectl",
        {
            "x86_64": ("amd64", "65691ff77eb6fa44c908b77a1082c9f092c3b9733b5cefabec0d1104890e21a8"),
            "aarch64": ("arm64", "ff749f4b78d9c4f1ec87307df9b50119ed819e2094aa9810cb9acffc3286c8c7"),
        },
        is_static=True,
    ),
}
# fmt: on


def platform_name(system: str, machine: str, is_musl: bool) -> str:
    """From what `uname -s` and `uname -m` print."""
    return machine + ("-musl" if is_musl else "") if system == "Linux" else f"{system}-{machine}"


def find_pin(tool: str, platform: str, settings: ToolSettings) -> Pin | None:
    release, machine = RELEASES.get(tool), platform.partition("-musl")[0]
    configured = settings["pins"].get(tool, {})
    is_portable = release is None or release.is_static
    for key in (platform, machine) if is_portable else (platform,):
        if key in configured:
            return Pin(tool, tool, configured[key]["url"], configured[key]["sha256"].lower(), True)
        if release is not None and key in release.files:
            theirs, sha256 = release.files[key]
            url = release.url.format(version=release.version, platform=theirs)
            if settings["mirror"]:
                url = f"{settings['mirror'].rstrip('/')}/{url.partition('://')[2]}"
            return Pin(tool, f"{tool} {release.version}", url, sha256, bool(settings["mirror"]))
    return None


def pin_of(tool: str, platform: str, settings: ToolSettings) -> Pin:
    pin = find_pin(tool, platform, settings)
    if pin is None:
        raise no_tool(tool, f"no release is pinned for {platform}", "add one to the config's `tools.pins`")
    return pin


def pinned_programs(platform: str, settings: ToolSettings) -> dict[str, str]:
    """By the name of each program that a release can supply on this platform: its tool."""
    programs = {}
    for tool in (*RELEASES, *settings["pins"]):
        if find_pin(tool, platform, settings):
            names = RELEASES[tool].programs if tool in RELEASES else (tool,)
            programs.update(dict.fromkeys(settings["pins"].get(tool, {}).get("programs", names), tool))
    return programs


def no_tool(title: str, cause: str, fix: str) -> Refusal:
    return Refusal("no_tool", f"cannot supply {title}: {cause}. Install it on the node, or {fix}")
