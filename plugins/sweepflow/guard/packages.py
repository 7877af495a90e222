"""Which Python a job runs, and its packages. It reads names of folders, and starts and imports nothing."""

import os
import re
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from sweepflow.state.provenance import Python
from sweepflow.store.paths import expand

_PYTHON = re.compile(r"(?:python|pypy)(\d\.\d+t?)?\d?")
_METADATA = re.compile(r"([\w.]+)-(\d[^-]*)(?:-py[\d.]+)?\.(?:dist|egg)-info")
# After these, the command's words do not tell which Python it gets.
_CHOOSERS = re.compile(
    r"\b(?:activate|conda|mamba|micromamba|uvx?|pixi|poetry|pdm|hatch|pipenv|module|docker|apptainer"
    r"|singularity)\s|\bPATH="
)
_MOST_WORDS = 40
# Seconds into the job: the first look at its processes, and the longest pause between two.
_FIRST_LOOK = 0.2
_LONGEST_PAUSE = 600.0


class PythonFinder:
    """Looks at the job's processes, ever more rarely. The Python that has worked hardest is the job's."""

    def __init__(self, command: str, cwd: Path, env: Mapping[str, str]) -> None:
        self.python: Python | None = None
        self._began = time.monotonic()
        self._due, self._ticks = _FIRST_LOOK, -1
        self._known: dict[tuple[str, str], Python] = {}
        # Here and below: nothing that goes wrong in this may end the job.
        with suppress(Exception):
            if executable := _named_python(command, cwd, env):
                self.python = describe(executable, os.path.realpath(executable), env, cwd)

    def look(self) -> bool:
        """Look if that is due. Return whether `python` has changed."""
        age, before = time.monotonic() - self._began, self.python
        if age >= self._due:
            self._due = age + min(age, _LONGEST_PAUSE)
            with suppress(Exception):
                self._look()
        return self.python != before

    def _look(self) -> None:
        for ticks, process in sorted(processes_below(), reverse=True):
            # It may have ended since.
            with suppress(OSError):
                if ticks > self._ticks and (found := self._of_process(process)):
                    self.python, self._ticks = found, ticks
                    return

    def _of_process(self, process: Path) -> Python | None:
        binary = str((process / "exe").readlink())
        if not _PYTHON.fullmatch(Path(binary).name):
            return None
        pairs = (each.partition("=") for each in os.fsdecode((process / "environ").read_bytes()).split("\0"))
        env, cwd = {name: value for name, _, value in pairs}, (process / "cwd").readlink()
        called = os.fsdecode((process / "cmdline").read_bytes()).partition("\0")[0]
        # Some programs overwrite their own name.
        executable = _which(called if _PYTHON.fullmatch(Path(called).name) else "python3", cwd, env) or binary
        if (key := (executable, env.get("PYTHONPATH", ""))) not in self._known:
            # In a container, the paths start at the process's own root.
            is_ours = (process / "root").samefile("/")
            self._known[key] = describe(
                executable, binary, env, cwd, "" if is_ours else f"{process}/root", seen=True
            )
        return self._known[key]


def describe(
    executable: str, binary: str, env: Mapping[str, str], cwd: Path, root: str = "", *, seen: bool = False
) -> Python:
    """Return the version and packages of the Python that was called as `executable`, and is `binary`."""
    prefix, base = Path(root + executable).parents[1], Path(root + binary).parents[1]
    venv = dict(re.findall(r"(?m)^([\w-]+) *= *(.*)", _text(prefix / "pyvenv.cfg")))
    named = _PYTHON.fullmatch(Path(binary).name)
    libraries = sorted((prefix if venv else base).glob("lib/python3.*"))
    short = (named and named[1]) or (libraries[-1].name.removeprefix("python") if libraries else "")
    folders = [Path(root + str(cwd / each)) for each in env.get("PYTHONPATH", "").split(":") if each]
    folders += _sites(prefix, short) if venv else []
    if not venv or venv.get("include-system-site-packages", "").lower() == "true":
        user = env.get("PYTHONUSERBASE") or f"{env.get('HOME')}/.local"
        folders += [] if env.get("PYTHONNOUSERSITE") else _sites(Path(root + user), short)
        # Debian's own folders.
        folders += [base / f"local/lib/python{short}/dist-packages", base / "lib/python3/dist-packages"]
        folders += _sites(base, short)
    packages: dict[str, str] = {}
    for folder in folders:
        packages = {**_packages(folder, follow=True), **packages}
    version = _version(Path(root + binary), base, short) or venv.get("version") or venv.get("version_info")
    return Python(executable, version or short, dict(sorted(packages.items())), seen)


def _sites(prefix: Path, short: str) -> list[Path]:
    return [prefix / f"{lib}/python{short}/site-packages" for lib in ("lib", "lib64")]


def _packages(folder: Path, *, follow: bool) -> dict[str, str]:
    """Return the version of each package in a folder.

    With `follow`, also those of other environments that a `.pth` file adds, as `uv run --with` does.
    """
    found: dict[str, str] = {}
    with suppress(OSError):
        names = sorted(os.listdir(folder))  # noqa: PTH208
        for name in (name for name in names if follow and name.endswith(".pth")):
            for other in re.findall(r"""/[^\n"']*site-packages\b""", _text(folder / name)):
                found = {**_packages(Path(other), follow=False), **found}
        for match in filter(None, map(_METADATA.fullmatch, names)):
            found[re.sub(r"[_.]+", "-", match[1]).lower()] = match[2]
    return found


def _version(binary: Path, base: Path, short: str) -> str:
    """Return the full version, from Python's headers or else from the program itself."""
    if found := re.search(r'define PY_VERSION\s+"(.*)"', _text(base / f"include/python{short}/patchlevel.h")):
        return found[1]
    pattern = rb"\0(%b\.\d+(?:(?:a|b|rc)\d+)?\+?)\0" % re.escape(short.rstrip("t")).encode()
    with suppress(OSError):
        return match[1].decode() if short and (match := re.search(pattern, binary.read_bytes())) else ""
    return ""


def _named_python(command: str, cwd: Path, env: Mapping[str, str]) -> str | None:
    """Return the first Python that the command calls, itself or by a script's first line, else the PATH's."""
    activation = r"(?:source|\.) +['\"]?([^\s'\"]*/bin)/activate['\"]?"
    if activated := re.search(activation, command):
        env = {**env, "PATH": f"{cwd / expand(activated[1], env)}:{env.get('PATH', '')}"}
    if _CHOOSERS.search(re.sub(activation, "", command)):
        return None
    starts = re.findall(
        r"""(?:^|[\n;&|(]) *(?:(?:\w+=\S*|exec|time|env|srun) +)*["']?([^\s"';&|]+)""", command
    )
    for word in list(dict.fromkeys(starts))[:_MOST_WORDS]:
        if program := _which(expand(word, env), cwd, env):
            line = _text(Path(program), 256).partition("\n")[0]
            for name in (program, *(line[2:].split() if line.startswith("#!") else ())):
                if _PYTHON.fullmatch(Path(name).name):
                    return _which(name, cwd, env)
    return _which("python", cwd, env) or _which("python3", cwd, env)


def _which(name: str, cwd: Path, env: Mapping[str, str]) -> str | None:
    """Return the path of a program as the job would find it, or None.

    A shim, such as pyenv's, is a script that chooses some Python, so it counts as none.
    """
    path = ":".join(str(cwd / each) for each in env.get("PATH", os.defpath).split(":"))
    found = shutil.which(os.path.normpath(cwd / name) if "/" in name else name, path=path)
    is_shim = found and _PYTHON.fullmatch(Path(found).name) and _text(Path(found), 2) == "#!"
    return None if is_shim else found


def processes_below() -> Iterator[tuple[int, Path]]:
    """Yield the CPU time and the folder in /proc of each process below this one."""
    children = defaultdict(list)
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            fields = (folder / "stat").read_bytes().rpartition(b")")[2].split()
            children[fields[1].decode()].append((int(fields[11]), folder))
    found = list(children[str(os.getpid())])
    for ticks, folder in found:
        found += children[folder.name]
        yield ticks, folder


def _text(file: Path, most: int = 8192) -> str:
    with suppress(OSError), file.open("rb") as opened:
        return os.fsdecode(opened.read(most))
    return ""
