"""The two ways to compile a function, and the conversions that compiled code needs."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from numba.extending import register_jitable

from survforest_cli.kernels.runtime.cache import KernelCache
from survforest_cli.kernels.runtime.inlining import HelperCompiler

Function = TypeVar("Function", bound=Callable[..., Any])

# Without Numba's runtime there is no reference counting, on which threads would contend.
OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
HELPER_OPTIONS = OPTIONS | {"forceinline": True, "pipeline_class": HelperCompiler}

# In Numba, int() and float() keep a narrow type, and an unsigned one wraps round.
as_int: Any = np.int64
as_float: Any = np.float64
# An unsigned index spares Numba's test for a negative one.
unsigned: Any = np.uint64


def kernel(function: Function) -> Function:
    """Compile an entry point for Python: cached on disk, and run without the GIL."""
    dispatcher = numba.njit(nogil=True, **OPTIONS)(function)
    dispatcher._cache = KernelCache(function)
    return dispatcher


def helper(function: Function) -> Function:
    """Mark a part of a kernel, to be compiled into its callers."""
    return register_jitable(**HELPER_OPTIONS)(function)
