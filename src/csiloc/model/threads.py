"""The number of threads in NumPy's linear algebra while a method runs."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache

from threadpoolctl import ThreadpoolController

from csiloc.methods.base import Method


@cache
def _get_controller() -> ThreadpoolController:
    """Finding the loaded libraries takes milliseconds, and NumPy's is always among them."""
    return ThreadpoolController()


def limit_blas_threads(method_class: type[Method]) -> AbstractContextManager[object]:
    """Return a context in which BLAS has at most the MAX_BLAS_THREADS of `method_class`."""
    if method_class.MAX_BLAS_THREADS is None:
        return nullcontext()
    return _get_controller().limit(limits=method_class.MAX_BLAS_THREADS, user_api="blas")
