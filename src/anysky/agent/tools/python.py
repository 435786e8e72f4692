"""A Python that a task may install into, where the image has none: an environment, or conda's base."""

from __future__ import annotations

import glob
import json
import os
import shlex
import shutil
import subprocess
import zipfile

from anysky.agent.tools.pins import no_tool
from anysky.agent.tools.shims import SHIMS, SUPPLIED, write_script
from anysky.agent.tools.store import Failed, Store, locked, make_once, publish, run

_DESCRIBE = """
import glob, importlib.util, json, site, sys, sysconfig
has = lambda name: importlib.util.find_spec(name) is not None
places = [sysconfig.get_config_var("WHEEL_PKG_DIR"), sysconfig.get_path("stdlib") + "/ensurepip/_bundled"]
wheels = next((each for each in places if each and glob.glob(glob.escape(each) + "/pip-*.whl")), "")
print(json.dumps({"pip": has("pip"), "ensurepip": has("ensurepip"), "base": sys.base_prefix, "wheels": wheels,
                  "packages": sysconfig.get_path("purelib"), "user": site.getusersitepackages()}))
"""


def pinned_python(store: Store) -> str:
    return store.program("python", "python3")


class Pythons:
    def __init__(self, store: Store, home: str) -> None:
        self._store = store
        self._home = home
        self._link = os.path.join(home, SUPPLIED, "python")

    def environment(self) -> str:
        """Over the image's Python, whose packages it sees, and which needs no download; else over ours."""
        if os.path.exists(self._link) and not os.path.exists(os.path.join(self._link, "bin", "python")):
            os.unlink(self._link)  # the Python under it has been removed
        return make_once(self._link, self._build_environment)

    def add_pip(self) -> None:
        env = self.environment()
        python, pip = os.path.join(env, "bin", "python"), os.path.join(env, "bin", "pip")
        with locked(os.path.join(env, ".pip.lock")):
            if os.path.exists(pip):
                return
            has = self._describe(python)
            # An unpacking that was cut short leaves half a pip.
            if has["pip"] and not os.path.exists(os.path.join(has["packages"], "pip")):
                _write_pip(python, "pip")
            elif has["ensurepip"] and has["wheels"]:
                _unpack_pip(python, has["wheels"], has["packages"], "setuptools")
            else:
                self._install_pip(python)

    def make_venv(self, cwd: str, arguments: tuple[str, ...]) -> int:
        """`python -m venv`, where the part of it that adds pip is a package that the image lacks."""
        python = os.path.join(self.environment(), "bin", "python")
        options = [each for each in arguments if each != "--upgrade-deps"]
        code = subprocess.call([python, "-m", "venv", "--without-pip", *options], cwd=cwd)
        if code == 0 and "--without-pip" not in arguments:
            for made in (os.path.join(cwd, each) for each in options):
                if os.path.exists(os.path.join(made, "pyvenv.cfg")):
                    self._install_pip(os.path.join(made, "bin", "python"))
                    if "--upgrade-deps" in arguments:
                        run(os.path.join(made, "bin", "python"), "-I", "-m", "pip", "install", "-U", "pip")
        return code

    def conda(self) -> str:
        """Its base. That is also the task's Python, unless the task has one already."""
        pin = self._store.pin("conda")

        def install(draft: str) -> None:
            # The installer refuses a name that does not end in .sh, and a PYTHONPATH misleads it.
            with self._store.fetched(pin, draft, ".sh") as installer:
                env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
                run("bash", installer, "-b", "-f", "-p", draft, env=env)

        base = make_once(os.path.join(self._home, SUPPLIED, "conda"), install)
        publish(os.path.join(self._home, "miniconda3"), base)
        if os.path.abspath(os.path.join(SHIMS, "python")) in os.get_exec_path():
            publish(self._link, base)
        return base

    def _build_environment(self, draft: str) -> None:
        python = os.path.join(draft, "bin", "python")
        for base in self._own_pythons():
            try:
                _make_bare_venv(base, draft)
                has = self._describe(python)
            except Failed:
                continue
            self._show_to_base(has)
            if not has["ensurepip"]:
                write_script(os.path.join(draft, "lacks-ensurepip"), "")
            return
        _make_bare_venv(pinned_python(self._store), draft)

    def _own_pythons(self) -> list[str]:
        """Those on the PATH, but for ours and those of environments that may be deleted."""
        ours = os.path.abspath(SHIMS)
        places = [
            each
            for each in os.get_exec_path()
            if os.path.isabs(each)
            and not each.startswith(ours)
            and not os.path.exists(f"{each}/../pyvenv.cfg")
        ]
        return [found for each in places if (found := shutil.which("python3", path=each))]

    def _describe(self, python: str) -> dict[str, str]:
        said = run(python, "-E", "-c", _DESCRIBE, env={**os.environ, "HOME": self._home})
        described: dict[str, str] = json.loads(said.splitlines()[-1])
        return described

    def _show_to_base(self, has: dict[str, str]) -> None:
        """The image's scripts, such as its `torchrun`, name its Python, and must see what pip has added."""
        line = f"import site, sys; sys.prefix == {has['base']!a} and site.addsitedir({has['packages']!a})\n"
        os.makedirs(has["user"], exist_ok=True)
        write_script(os.path.join(has["user"], "anysky.pth"), line)

    def _install_pip(self, python: str) -> None:
        places = glob.glob(glob.escape(self._store.release("python")) + "/lib/python3*/ensurepip/_bundled")
        if not places:
            raise no_tool("pip", "the pinned Python has none", "correct `tools.pins`")
        _unpack_pip(python, places[0], self._describe(python)["packages"])


def _unpack_pip(python: str, wheels: str, packages: str, *others: str) -> None:
    """Unpacking is all that these wheels need. ensurepip takes seconds, to compile pip three times over."""
    for name in (*others, "pip"):
        for path in sorted(glob.glob(f"{glob.escape(wheels)}/{name}-*.whl"))[-1:]:
            with zipfile.ZipFile(path) as wheel:
                wheel.extractall(packages)
    _write_pip(python, "pip3")
    _write_pip(python, "pip")


def _write_pip(python: str, name: str) -> None:
    script = f'#!/bin/sh\nexec {shlex.quote(python)} -m pip "$@"\n'
    write_script(os.path.join(os.path.dirname(python), name), script)


def _make_bare_venv(base: str, place: str) -> None:
    run(base, "-I", "-m", "venv", "--clear", "--without-pip", "--system-site-packages", place)
    # Its `bin` is on the PATH, where `source activate NAME` must find conda's.
    for script in glob.glob(glob.escape(place) + "/bin/[aA]ctivate*"):
        os.unlink(script)
