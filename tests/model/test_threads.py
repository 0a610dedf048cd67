from threadpoolctl import threadpool_info, threadpool_limits

from csiloc.methods.knn import Knn
from csiloc.methods.tdl import Tdl
from csiloc.model.threads import limit_blas_threads


def get_min_blas_thread_count():
    return min(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")


def test_limit_blas_threads_applies_only_to_its_method_and_context():
    with threadpool_limits(2, user_api="blas"):
        with limit_blas_threads(Knn):
            assert get_min_blas_thread_count() == 1
        with limit_blas_threads(Tdl):
            assert get_min_blas_thread_count() == 2
