"""Replaces Paddle's functions."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any


def around(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Decorates a hook that is called in the function's place, with the real function as its first argument."""

    def install(hook: Callable[..., Any]) -> None:
        real = getattr(owner, name)

        @functools.wraps(real)
        def replacement(*args: Any, **kwargs: Any) -> Any:
            return hook(real, *args, **kwargs)

        setattr(owner, name, replacement)
        if isinstance(owner, type):
            _rebind_fleet_method(name, real, replacement)
        else:
            for module in _paddle_modules():  # copies made by `from ... import`
                if vars(module).get(name) is real:
                    setattr(module, name, replacement)

    return install


def skip(owner: Any, *names: str) -> None:
    """Makes functions do nothing, where this release has them."""
    for name in names:
        if hasattr(owner, name):
            around(owner, name)(lambda *_, **__: None)


def _paddle_modules() -> list[ModuleType]:
    return [module for name, module in list(sys.modules.items()) if name.split(".")[0] == "paddle" and module]


def _rebind_fleet_method(name: str, real: Any, replacement: Any) -> None:
    """The functions of paddle.distributed.fleet are methods that were bound to one object at import."""
    fleet = sys.modules["paddle.distributed.fleet"]
    bound = vars(fleet).get(name)
    if bound is not None and getattr(bound, "__func__", None) is real:
        setattr(fleet, name, replacement.__get__(bound.__self__))
