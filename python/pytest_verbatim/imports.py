"""Runs a function once a module has been imported, so that a suite does not load libraries that it never uses."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

Hook = Callable[[ModuleType], None]


def when_imported(hooks: dict[str, Hook]) -> None:
    finder = _Finder(hooks)
    for name in hooks.keys() & sys.modules.keys():
        finder.notify(sys.modules[name])
    sys.meta_path.insert(0, finder)


class _Finder:
    def __init__(self, hooks: dict[str, Hook]) -> None:
        self._hooks = hooks
        self._seen: set[ModuleType] = set()

    def notify(self, module: ModuleType | None) -> None:
        # One name can be an alias of another, and one loader can serve many modules.
        if module and module.__name__ in self._hooks and module not in self._seen:
            self._seen.add(module)
            self._hooks[module.__name__](module)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self._hooks:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                self.notify(module)

            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec
