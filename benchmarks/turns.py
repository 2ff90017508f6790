"""Two long-lived processes that take turns: one set up as our workers are, and one as Python leaves it.

Short turns put both sides under the same conditions, on a machine whose speed drifts.
"""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from statistics import median
from unittest.mock import patch


def _prepare_ours():
    from scaling.launch.fork_server import warm_up
    from scaling.launch.worker import keep_freed_memory, prepare_libraries
    from scaling.startup import prepare_process

    prepare_process()
    warm_up()
    os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK", None)
    keep_freed_memory()
    prepare_libraries(threads=1)


@contextmanager
def process(ours):
    """Yield a function that calls a function in a process of its own, on one thread."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _prepare_ours if ours else None) as pool:
        with patch.dict(os.environ, {"OMP_NUM_THREADS": "1"}):
            pool.submit(int).result()
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


def with_range(values, digits=2):
    return f"{median(values):.{digits}f}x ({min(values):.{digits}f}-{max(values):.{digits}f})"
