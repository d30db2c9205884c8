"""Python imports this when it starts, in every process of a `command`: launch.py puts it on PYTHONPATH."""

import importlib.machinery
import importlib.util
import runpy
import sys
from pathlib import Path

_FOLDER = Path(__file__).parent
sys.path[:] = [entry for entry in sys.path if Path(entry) != _FOLDER]

# The environment may have a file of this name too, which this one hides.
if (_hidden := importlib.machinery.PathFinder.find_spec(__name__)) and _hidden.loader:
    sys.modules[__name__] = importlib.util.module_from_spec(_hidden)
    _hidden.loader.exec_module(sys.modules[__name__])

runpy.run_path(str(_FOLDER.parent / "serve.py"))["load"](".script.attach").attach()
