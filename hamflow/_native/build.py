"""Compile the native sums, once for each instruction set. Installing hamflow runs this.

After a change to the C++, run `python -m hamflow._native.build`. `CXX` names a compiler, and
`CXXFLAGS` adds to its options. This file imports only the standard library, since the build of the
package runs it alone.
"""

import concurrent.futures
import functools
import hashlib
import importlib.util
import itertools
import os
import runpy
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from pathlib import Path

FOLDER = Path(__file__).parent
SOURCES = FOLDER / "src"

INSTRUCTION_SETS = {
    "baseline": [],
    "avx2": ["-mavx2", "-mfma"],
    "avx512": ["-mavx2", "-mfma", "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"],
}
"""In the order of `processor_level` in the C++. Each is a library of its own, so that no function
that was compiled for one can be linked into another."""

_OPTIONS = [
    *("-std=c++17", "-O3", "-g0", "-DNDEBUG", "-ffp-contract=fast", "-fno-math-errno"),
    *("-shared", "-fPIC", "-pthread", "-fvisibility=hidden", "-Wall", "-Wextra", "-Wno-psabi"),
]
# Best is a C++ library of its own. Conda's Python loads an older one than many systems compile for.
_LINKING: Sequence[list[str]] = ["-static-libstdc++", "-Wl,--exclude-libs,ALL"], []
_SUFFIX = ".dll" if sys.platform == "win32" else ".so"
_TRIAL = """
#include <mutex>
#include <variant>
typedef float Four __attribute__((vector_size(16)));
Four larger(Four a, Four b) { static std::mutex m; std::lock_guard lock(m); return a > b ? a : b; }
"""


class BuildError(Exception):
    """The compiler is missing, or it failed."""


@functools.cache
def _digest() -> str:
    sources = sorted([*SOURCES.glob("*.h"), *SOURCES.glob("*.cc")])
    return hashlib.sha256(b"".join(file.read_bytes() for file in sources)).hexdigest()[:12]


def library_name(instruction_set: str) -> str:
    """A library's file name. Its digest of the sources keeps an outdated build from loading."""
    return f"sums-{instruction_set}-{_digest()}{_SUFFIX}"


def system_compiler() -> list[str] | None:
    """The first C++ compiler here that can build a small library, as a command."""
    names = filter(None, [os.environ.get("CXX"), "c++", "g++", "clang++"])
    for name, linking in itertools.product(names, _LINKING):
        command = [*shlex.split(name), *linking]
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "trial.cc")
            source.write_text(_TRIAL, encoding="utf-8")
            try:
                _compile(command, [source], source.with_suffix(_SUFFIX), [])
            except BuildError:
                continue
        return command
    return None


def _compiler() -> list[str]:
    if (command := system_compiler()) is not None:
        return command
    if importlib.util.find_spec("ziglang") is None:
        raise BuildError("there is no C++ compiler. Install one, or run: pip install ziglang")
    # Zig would otherwise assume this very processor.
    return [sys.executable, "-m", "ziglang", "c++", "-mcpu=baseline"]


def _compile(
    compiler: Sequence[str], sources: Sequence[Path], output: Path, options: Sequence[str]
) -> None:
    command = [*compiler, *_OPTIONS, *options, *map(str, sources), "-o", str(output)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise BuildError(f"{compiler[0]}: {error.strerror}") from None
    if done.returncode != 0:
        raise BuildError(f"{shlex.join(command)}\n{done.stderr[-4000:]}")


def build(folder: Path = FOLDER, names: Sequence[str] = ()) -> list[Path]:
    """Put the libraries in a folder, in the place of any older ones, and return their paths.

    XLA's headers come from the installed jaxlib. The libraries then work with it and later ones.
    """
    jaxlib = importlib.util.find_spec("jaxlib")
    if jaxlib is None or jaxlib.origin is None:
        raise BuildError("XLA's headers are missing. Run: pip install jaxlib")
    common = ["-isystem", str(Path(jaxlib.origin).with_name("include"))]
    common += shlex.split(os.environ.get("CXXFLAGS", ""))
    is_x86 = sysconfig.get_platform().endswith(("x86_64", "amd64"))
    names = names or (list(INSTRUCTION_SETS) if is_x86 else ["baseline"])
    compiler = _compiler()

    def build_one(name: str) -> Path:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            output = Path(scratch, library_name(name))
            options = INSTRUCTION_SETS[name] + common
            _compile(compiler, sorted(SOURCES.glob("*.cc")), output, options)
            return output.replace(folder / output.name)

    # Run by its path, since hamflow cannot be imported while it is being installed.
    usable_cores = runpy.run_path(str(FOLDER.parent / "_base" / "resources.py"))["usable_cores"]
    with concurrent.futures.ThreadPoolExecutor(usable_cores()) as pool:
        built = list(pool.map(build_one, names))
    for stale in set(folder.glob(f"sums-*{_SUFFIX}")) - set(built):
        stale.unlink()
    return built


if __name__ == "__main__":
    try:
        print(*build(names=sys.argv[1:]), sep="\n")
    except BuildError as failure:
        sys.exit(f"The native sums were not built: {failure}")
