"""How many CPUs this job may use, and the one way that work is spread over them."""

import contextvars
import math
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

# The variables through which a scheduler (Slurm, PBS, Grid Engine) or the user limits the job's CPUs.
_ALLOCATION_VARIABLES = ("SLURM_CPUS_PER_TASK", "NCPUS", "NSLOTS", "OMP_NUM_THREADS")
# The variables from which libraries take their number of threads when they load.
_LIBRARY_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
)

_WORKER_PREFIX = "matcli-worker"

_chosen: int | None = None  # The count that `set_threads` has set.


def allotted_cpus() -> int:
    """Return the smallest of the CPU affinity, the cgroups' CPU quotas and the scheduler's allocation."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    limits += [int(value) for name in _ALLOCATION_VARIABLES if (value := os.environ.get(name, "")).isdecimal()]
    limits += cgroup_cpu_limits(Path("/"))
    return min(limit for limit in limits if limit > 0)


@cache
def cgroup_cpu_limits(root: Path) -> tuple[int, ...]:
    """Return the CPU quota, rounded up, of this process's cgroup and of each one above it that has one.

    `root` is the folder that holds `proc` and `sys`.
    """
    limits = []
    with suppress(OSError):  # Not Linux.
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers:  # Version 2.
                mount, files = root / "sys/fs/cgroup", ["cpu.max"]
            elif "cpu" in controllers.split(","):
                mount, files = root / "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
            else:
                continue
            group = Path(name.lstrip("/"))
            # A container may see its own group as the top of the mount, and none of the folders that it names.
            limits += [_cpu_quota(mount / folder, files) for folder in (group, *group.parents)]
    return tuple(limit for limit in limits if limit is not None)


def _cpu_quota(folder: Path, files: list[str]) -> int | None:
    """Return the CPUs that one cgroup allows, rounded up, or None for no quota. `files` hold quota and period."""
    try:
        quota, period = map(int, " ".join((folder / file).read_text() for file in files).split())
    except OSError, ValueError:  # No such folder, or the quota is "max".
        return None
    return math.ceil(quota / period) if quota > 0 else None


def thread_count() -> int:
    """Return how many threads to use: the count from `set_threads`, or else the allotted CPUs."""
    return _chosen or allotted_cpus()


def set_threads(count: int | None = None) -> None:
    """Limit every library to `count` threads (default: the allocation), whether it is loaded yet or not."""
    global _chosen
    _chosen = count or allotted_cpus()
    os.environ.update(dict.fromkeys(_LIBRARY_VARIABLES, str(_chosen)))
    if "numpy" in sys.modules:
        from threadpoolctl import threadpool_limits

        threadpool_limits(_chosen)
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(_chosen)
    if "cv2" in sys.modules:
        sys.modules["cv2"].setNumThreads(_chosen)


@contextmanager
def single_threaded_libraries() -> Iterator[None]:
    """Limit the libraries to one thread inside the block, for a batch that gives every core an item of its own."""
    import cv2
    from threadpoolctl import threadpool_limits

    setters = [cv2.setNumThreads]
    if "torch" in sys.modules:
        setters.append(sys.modules["torch"].set_num_threads)
    try:
        with threadpool_limits(1):
            for setter in setters:
                setter(1)
            yield
    finally:
        for setter in setters:
            setter(thread_count())


def ordered_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None, ahead: int | None = None
) -> Generator[Result]:
    """Yield `function(item)` for each item, in order, computing on `workers` threads (default: `thread_count()`).

    At most `ahead` results (default: two for each worker) wait to be taken, so memory does not grow with the input.
    A call from one of the workers runs on that worker alone, since no core is spare.
    """
    workers = workers or thread_count()
    if workers == 1 or threading.current_thread().name.startswith(_WORKER_PREFIX):
        yield from map(function, items)
        return
    ahead = ahead or 2 * workers
    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(workers, _WORKER_PREFIX)
    try:
        for item in items:
            pending.append(pool.submit(contextvars.copy_context().run, function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def map_blocks[Result](function: Callable[[slice], Result], count: int, size: int) -> Generator[Result]:
    """Yield `function` of each slice of `size` among `count` items, as `ordered_map` does, for work on small arrays.

    BLAS gets one thread meanwhile, since workers that share its threads wait for each other.
    """
    from threadpoolctl import threadpool_limits

    if count:
        with threadpool_limits(1, "blas"):
            yield from ordered_map(function, (slice(start, start + size) for start in range(0, count, size)))
