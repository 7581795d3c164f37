"""Finding and loading the library, and owning what it allocates."""

import ctypes
import os
import sys
from collections.abc import Callable
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from layoutkit.errors import Unsupported
from layoutkit.onednn import api

VARIABLE = "LAYOUTKIT_DNNL"
_WHEEL = "onednn-cpu-gomp"
_FILE = {"darwin": "libdnnl.3.dylib", "win32": "dnnl.dll"}.get(sys.platform, "libdnnl.so.3")

T = TypeVar("T")


class Availability(NamedTuple):
    """Which oneDNN is in use, or why none is. It is true if one is."""

    version: str | None = None
    path: str | None = None
    runtime: str | None = None  # how it runs threads
    reason: str | None = None

    def __bool__(self) -> bool:
        return self.reason is None


class Handle:
    """An object of oneDNN's, which is destroyed with this one. ctypes takes it as a pointer."""

    __slots__ = ("_as_parameter_", "_destroy")

    def __init__(self, pointer: ctypes.c_void_p, destroy: Callable[[ctypes.c_void_p], int]) -> None:
        self._as_parameter_, self._destroy = pointer, destroy

    def __del__(self) -> None:
        self._destroy(self._as_parameter_)


class Library:
    """A loaded oneDNN, and its CPU engine."""

    def __init__(self, path: str) -> None:
        shared = ctypes.CDLL(path)
        shared.dnnl_version.restype = ctypes.POINTER(api.Version)
        version = shared.dnnl_version().contents
        number = f"{version.major}.{version.minor}.{version.patch}"
        if version.major != 3:
            raise OSError(f"it is version {number}, but 3.x is needed")
        if version.cpu_runtime not in api.RUNTIMES:
            raise OSError("it is built for SYCL or a thread pool, but a build for OpenMP or TBB is needed")
        self.availability = Availability(number, path, api.RUNTIMES[version.cpu_runtime])
        self.functions = api.bind(shared)
        self.engine = ctypes.c_void_p()
        self.call("engine_create", ctypes.byref(self.engine), api.CPU_ENGINE, 0)
        self._openmp = None
        if self.availability.runtime == "OpenMP":  # as the loader does, look among the global symbols first
            # These calls are too quick to be worth releasing the GIL for.
            scopes = [ctypes.PyDLL(None), ctypes.PyDLL(path)] if os.name == "posix" else []
            self._openmp = next((scope for scope in scopes if hasattr(scope, "omp_set_num_threads")), None)

    def call(self, name: str, *arguments: object) -> None:
        """Call a function that returns a status."""
        check(self.functions[name](*arguments), name)

    def create(self, kind: str, *arguments: object, by: str | None = None) -> Handle:
        """A new object of this kind, from `<kind>_create` or from the function `by`."""
        pointer = ctypes.c_void_p()
        self.call(by or f"{kind}_create", ctypes.byref(pointer), *arguments)
        return Handle(pointer, self.functions[f"{kind}_destroy"])

    def with_threads(self, threads: int, function: Callable[..., T]) -> Callable[..., T]:
        """The function, run with this many threads. OpenMP's count is also PyTorch's, so it is put back after."""
        if self._openmp is None:
            return function
        get_threads, set_threads = self._openmp.omp_get_max_threads, self._openmp.omp_set_num_threads

        def limited(*arguments: Any) -> T:
            before = get_threads()
            if before == threads:
                return function(*arguments)
            set_threads(threads)
            try:
                return function(*arguments)
            finally:
                set_threads(before)

        return limited


def check(status: int, name: str) -> None:
    if status == api.OUT_OF_MEMORY:
        raise MemoryError(f"oneDNN ran out of memory in dnnl_{name}")
    if status:
        raise Unsupported(f"oneDNN refuses this case (dnnl_{name}: {api.STATUSES.get(status, status)})")


def library() -> Library:
    """The library. Without one, every request is unsupported."""
    loaded = _load()
    if isinstance(loaded, str):
        raise Unsupported(loaded)
    return loaded


def availability() -> Availability:
    """Whether oneDNN is present: its `version` and `path` if so, and otherwise the `reason`.

    >>> from layoutkit.onednn import availability
    >>> found = availability()
    >>> bool(found) == (found.reason is None) == (found.version is not None)
    True
    """
    loaded = _load()
    return Availability(reason=loaded) if isinstance(loaded, str) else loaded.availability


@cache
def _load() -> Library | str:
    """The library, or why there is none."""
    named = os.environ.get(VARIABLE, "").strip()
    path = _named_file(named) if named else _installed_file()
    try:
        return Library(path)
    except (OSError, AttributeError) as error:
        if path == _FILE and not named and str(error).startswith(f"{_FILE}: cannot open"):
            return f"oneDNN is not installed; install {_WHEEL} (Linux x86-64), or set {VARIABLE} to a 3.x library"
        origin = f"{VARIABLE}={named}" if named else path
        return f"oneDNN cannot be loaded from {origin}: {_explain(error, Path(path))}"


def _named_file(named: str) -> str:
    """The variable names the file, its folder or its prefix."""
    path = Path(os.path.expanduser(named))
    return str(next(filter(os.path.isfile, (path / _FILE, path / "lib" / _FILE)), path))


def _installed_file() -> str:
    """The wheel's copy, then the environment's, then whichever the system's loader finds."""
    listed = [file for wheel in metadata.distributions(name=_WHEEL) for file in wheel.files or ()]
    paths = [*(str(file.locate()) for file in listed if file.name == _FILE), os.path.join(sys.prefix, "lib", _FILE)]
    return next(filter(os.path.isfile, map(os.path.normpath, paths)), _FILE)


def _explain(error: Exception, path: Path) -> str:
    text, own_runtime = str(error), path.parent / "libstdc++.so.6"
    if isinstance(error, AttributeError):
        return f"it is not oneDNN 3.x ({text})"
    if "libstdc++" in text and own_runtime.exists():
        return (
            "it needs its own C++ runtime, but NumPy has already loaded the system's older one; "
            f"start Python with LD_PRELOAD={own_runtime}"
        )
    if text.startswith("libgomp"):
        return f"{text}; install the system's OpenMP runtime (libgomp1 on Debian and Ubuntu)"
    return text
