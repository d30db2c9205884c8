"""Entry point of the Python worker. lockstep-rank passes the control socket's descriptor as the one argument.

With `--launch REQUEST` it becomes a case's `command` instead. With `--init` it is `lockstep init`, and with
`--lines` it compares the traces of `lockstep explain`.

The worker shares its process with the user's model, so neither may affect the other's imports. This package
is therefore loaded by its path and under a private name. A `lockstep` of the user's (PyPI has an unrelated
one) cannot replace it, and stays importable. For this to work, the package uses only relative imports.
"""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType

_PACKAGE = "_lockstep"


def load(module: str) -> ModuleType:
    """Imports a module of this package, such as ".worker.fork_server"."""
    spec = importlib.util.spec_from_file_location(_PACKAGE, Path(__file__).with_name("__init__.py"))
    assert spec is not None
    assert spec.loader is not None
    sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[_PACKAGE])
    return importlib.import_module(module, _PACKAGE)


def main() -> None:
    # Python puts a script's folder first on the path, where it would shadow the user's modules.
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        del sys.path[0]
    if sys.argv[1] == "--launch":
        load(".script.launch").launch(Path(sys.argv[2]))
    if sys.argv[1] == "--init":
        sys.exit(load(".init.main").main(*sys.argv[2:]))
    if sys.argv[1] == "--lines":
        with load(".worker.imports").without_collection():
            lines = load(".lines.main")
        sys.exit(lines.main(*sys.argv[2:]))
    load(".worker.fork_server").serve(int(sys.argv.pop()))


if __name__ == "__main__":
    main()
