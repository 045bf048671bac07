"""Compile a helper only as far as its callers need, which shortens a first run by a quarter.

Numba optimises every function and makes machine code for it, and then does both again in each
caller, at every level of nesting. A helper is never called from Python, so here it is left as
plain LLVM code, to be optimised once inside its kernel. This uses Numba's internals.
"""

from typing import Any

from numba.core import codegen, compiler


class _Unoptimised(codegen.JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class HelperCompiler(compiler.Compiler):  # type: ignore[misc]
    """Numba's usual pipeline, short of optimisation and machine code."""

    def compile_extra(self, function: Any) -> Any:
        context = self.state.targetctx = self.state.targetctx.subtarget(get_executable=_no_code)
        self.state.library = _Unoptimised(context.codegen(), function.__qualname__)
        return super().compile_extra(function)


def _no_code(library: Any, description: Any, environment: Any) -> Any:
    """Numba files a function under its entry point, which must be a builtin but is never called."""
    library.finalize()
    return [].clear
