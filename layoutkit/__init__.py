"""layoutkit: tensor memory layouts, and operations on them by two backends that check each other.

`__init__.pyi` lists the public names. Each is imported at its first use, so that `import layoutkit` is quick.
"""

import lazy_loader

import layoutkit.threads  # noqa: F401 (it must see every fork)

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    value = globals()[name] = _load(name)
    return value
