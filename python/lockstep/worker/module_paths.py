"""Names the modules of a parallelized model as the reference does."""

import torch

Module = torch.nn.Module

# torch.compile, checkpoint_wrapper and FSDP1 each wrap a module in one that has it under this name.
WRAPPED = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")


def without_wrappers(path: str) -> str:
    return ".".join(part for part in path.split(".") if part not in WRAPPED)


def is_wrapper(module: Module) -> bool:
    return any(name in module._modules for name in WRAPPED)


class ModulePaths:
    """A rank that keeps a slice of the layers or experts numbers them from 0. This keeps their indices."""

    def __init__(self, model: Module) -> None:
        self._original = {module: path for path, module in model.named_modules()}

    def original_paths(self) -> list[str]:
        return list(self._original.values())

    def modules_of(self, model: Module) -> dict[Module, str]:
        """Like `named_modules()`, but with the original indices."""
        paths: dict[Module, str] = {}
        self._add(model, "", paths)
        return paths

    def _add(self, module: Module, path: str, paths: dict[Module, str]) -> None:
        if module in paths:
            return
        paths[module] = path
        children = {name: child for name, child in module._modules.items() if child is not None}
        names = [self._original_name(path, name, child) for name, child in children.items()]
        if len(set(names)) < len(names):
            names = list(children)
        for name, child in zip(names, children.values(), strict=True):
            self._add(child, f"{path}.{name}" if path else name, paths)

    def _original_name(self, parent: str, name: str, child: Module) -> str:
        original_parent, _, original = self._original.get(child, "").rpartition(".")
        return original if original_parent == parent and original.isdigit() and name.isdigit() else name
