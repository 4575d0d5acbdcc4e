"""Make the user's files importable in the worker processes that their code starts.

`multiprocessing`, `concurrent.futures` and joblib pickle a function as its module's name, which
the worker then imports. A file that a study names by path need not be importable under its stem:
`statistics.py` is shadowed by the standard library, for example. `load_function` therefore names
it as a submodule of this module, with the path encoded in the name. Unpickling imports this module
first, which installs the finder. Nothing else imports it.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

from smallsample.user_code.paths import decode_module_name
from smallsample.user_code.sandbox import SourceOnlyLoader

__path__: list[str] = []  # only a package can have submodules


class _UserFileFinder:
    """A meta path finder for the names that `encode_module_name` returns."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        source_file = decode_module_name(name)
        if source_file is None:
            return None
        spec = ModuleSpec(name, SourceOnlyLoader(name, str(source_file)), origin=str(source_file))
        spec.has_location = True  # sets the module's `__file__`
        return spec


sys.meta_path.append(_UserFileFinder())
sys.dont_write_bytecode = True  # as in the sandbox: no __pycache__ beside the user's files
