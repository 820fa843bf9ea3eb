"""Compile the native sums when a wheel is built. If that fails, the wheel runs on pure JAX."""

import importlib.util
import os
import tempfile
from pathlib import Path
from types import ModuleType

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def _builder() -> ModuleType:
    """`hamflow._native.build`, which is not installed yet."""
    spec = importlib.util.spec_from_file_location(
        "hamflow_native_build", Path(__file__).parent / "hamflow" / "_native" / "build.py"
    )
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _is_wanted() -> bool:
    return os.environ.get("HAMFLOW_NATIVE") != "0"


class NativeSumsHook(BuildHookInterface):
    def dependencies(self) -> list[str]:
        if not _is_wanted():
            return []
        # A library works with the jaxlib whose headers it was built with, and with later ones.
        headers = ["jaxlib==0.10.1; python_version<'3.15'", "jaxlib; python_version>='3.15'"]
        return headers if _builder().system_compiler() else [*headers, "ziglang>=0.17,<0.18"]

    def initialize(self, version: str, build_data: dict) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        if not _is_wanted():
            return
        builder, is_editable = _builder(), version == "editable"
        # A library's name holds a digest of the C++, so one that is in the checkout is up to date.
        if is_editable and any(builder.FOLDER.glob(builder.library_name("*"))):
            return
        try:
            libraries = builder.build(builder.FOLDER if is_editable else Path(self._scratch.name))
        except builder.BuildError as error:
            self.app.display_warning(f"hamflow will run on pure JAX, without native sums: {error}")
            return
        if not is_editable:
            # The libraries do not use Python's own interface, so one wheel suits every Python.
            platform = self.build_config.builder.get_best_matching_tag().rpartition("-")[2]
            build_data["tag"], build_data["pure_python"] = f"py3-none-{platform}", False
            for library in libraries:
                build_data["force_include"][str(library)] = f"hamflow/_native/{library.name}"

    def finalize(self, version: str, build_data: dict, artifact_path: str) -> None:
        self._scratch.cleanup()
