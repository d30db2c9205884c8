"""The Python side of lockstep. Importing this package does not import torch."""

import importlib
from typing import TYPE_CHECKING

# The public names of each module. A module is imported on first use, because every worker and every start of
# pytest imports this package.
_EXPORTS = {
    ".api.launch": ["run"],
    ".api.program": ["LockstepError"],
    ".api.results": ["Combination", "Divergence", "Run", "TapCounts", "open_run"],
    ".api.trace": ["Summary", "TapMetrics"],
    ".recording": ["record", "tap"],
}

if TYPE_CHECKING:
    from .api.launch import run as run
    from .api.program import LockstepError as LockstepError
    from .api.results import Combination as Combination
    from .api.results import Divergence as Divergence
    from .api.results import Run as Run
    from .api.results import TapCounts as TapCounts
    from .api.results import open_run as open_run
    from .api.trace import Summary as Summary
    from .api.trace import TapMetrics as TapMetrics
    from .recording import record as record
    from .recording import tap as tap
else:
    _MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULES[name], __name__), name)

    def __dir__() -> list[str]:
        return [*globals(), *_MODULES]
