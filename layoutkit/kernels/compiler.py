"""The one JIT policy: how a function is compiled, and how it is cached on disk."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

from llvmlite import binding as llvm
from numba import types
from numba.core.caching import FunctionCache
from numba.core.ccallback import CFunc
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

# No fastmath, so NaN and infinity keep their meaning. Kernels allocate nothing and raise nothing.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "boundscheck": False}


def compiled(function: Callable[..., Any], *argument_types: types.Type) -> int:
    """The address of the function as C code. Its arguments are integers and pointers, and it returns nothing.

    It may be a closure over constants and functions. Make such closures once, in a cached factory.
    """
    return _compile(function, argument_types).address


@cache
def _compile(function: FunctionType, argument_types: tuple[types.Type, ...]) -> CFunc:
    # All that shapes the code goes into its name. So each cache file is only ever written with one content, which
    # makes it safe for many processes, and a change to any file of this package leaves nothing stale.
    target = cpu_target.target_context.codegen().magic_tuple()
    identity = repr((_sources_digest(), _describe(function), _describe(argument_types), target))
    named = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    named.__qualname__ = f"{function.__name__}_{hashlib.sha256(identity.encode()).hexdigest()[:24]}"
    callback = CFunc(named, (argument_types, types.void), {}, dict(_OPTIONS), _Compiler)
    with suppress(RuntimeError):  # no folder is writable
        callback._cache = _Cache(named)
    callback.compile()
    return callback


class _Library(JITCodeLibrary):
    """Optimises once, not three times, and leaves loops as written: kernels vectorise and unroll for themselves."""

    def add_ir_module(self, module: Any) -> None:
        """Lets the kernel be inlined into Numba's C wrapper, whose copy of the arguments would stall each call."""
        if module.name == "cfunc_wrapper":
            for instruction in module.functions[1].blocks[0].instructions:
                getattr(instruction, "attributes", set()).discard("noinline")
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if not function.is_declaration and not function.name.startswith("cfunc."):
                function.linkage = llvm.Linkage.internal
                function.add_function_attribute("alwaysinline")
        tuning = llvm.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_vectorization = tuning.loop_interleaving = tuning.loop_unrolling = False
        builder = llvm.create_pass_builder(self._codegen._tm, tuning)
        builder.getModulePassManager().run(self._final_module, builder)


class _Compiler(Compiler):
    def define_pipelines(self) -> Any:
        self.state.library = _Library(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        self.state.library.enable_object_caching()
        return super().define_pipelines()


class _Cache(FunctionCache):
    """Numba's cache, keyed by name alone, and never a cause of failure."""

    def _index_key(self, signature: Any, codegen: Any) -> str:
        return self._py_func.__qualname__

    def load_overload(self, signature: Any, context: Any) -> Any:
        # The base class first loads all of Numba's typing rules, which takes longer than the rest of start-up.
        try:
            return self._load_overload(signature, context)
        except Exception:  # a damaged file is compiled again
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):  # such as a full disk
            self._save_overload(signature, result)


@cache
def _sources_digest() -> str:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def _describe(value: Any) -> object:
    """A description that is the same in every process."""
    if isinstance(value, FunctionType):
        return value.__module__, value.__qualname__, [_describe(cell.cell_contents) for cell in value.__closure__ or ()]
    if isinstance(value, tuple):
        return [_describe(item) for item in value]
    return _describe(value.key) if hasattr(value, "fields") and isinstance(value, types.Type) else value


if hasattr(os, "register_at_fork"):  # a child must not inherit a compilation that another thread has half done
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )
