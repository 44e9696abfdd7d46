"""Other processes and machines, reached through a `concurrent.futures` executor."""

import pickle
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from numbers import Integral
from typing import Any

import jax
from threadpoolctl import ThreadpoolController

from lindley.control import Mapper
from lindley.errors import InputError, NoAnswer
from lindley.study.arrays import precise

MAX_WORKERS = 256
_CONNECT_SECONDS = 10
_CACHE_OPTIONS = ("jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs")

Workers = int | Executor | str | None  # local processes, an executor, or a Dask scheduler's address


@contextmanager
def spread_over(workers: Workers) -> Iterator[Mapper]:
    """A `map` that runs its tasks on the workers."""
    counted = isinstance(workers, Integral) and not isinstance(workers, bool)
    if workers is None or (counted and workers == 1):
        yield map
        return
    with ExitStack() as stack:
        if isinstance(workers, Executor):
            executor = _unforked(workers)
        elif isinstance(workers, str):
            executor = stack.enter_context(_cluster(workers))
        elif counted and 1 < workers <= MAX_WORKERS:
            executor = stack.enter_context(_processes(int(workers)))
        else:
            raise InputError(
                f"workers must be a whole number from 1 to {MAX_WORKERS}, an executor such as "
                f"client.get_executor(), or the address of a Dask scheduler, not {workers!r}."
            )
        yield partial(_map, executor, threading.Lock())


def _unforked(executor: Executor) -> Executor:
    context = getattr(executor, "_mp_context", None)
    if context and context.get_start_method() == "fork":
        raise InputError(
            "This executor forks, and JAX can hang after a fork. Give a number of workers, or make "
            'the executor with mp_context=multiprocessing.get_context("spawn").'
        )
    return executor


@contextmanager
def _processes(count: int) -> Iterator[Executor]:
    """Fresh interpreters, since JAX does not survive a fork. They stay warm for the next call."""
    import loky

    caching = {name: value for name, value in jax.config.values.items() if name in _CACHE_OPTIONS}
    executor = loky.get_reusable_executor(
        count, timeout=120, initializer=_begin, initargs=(caching,)
    )
    try:
        yield executor
    except BaseException:
        executor.shutdown(kill_workers=True)
        raise


def _begin(options: dict[str, Any]) -> None:
    # Ctrl-C reaches the whole process group, but only the parent decides what it means.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for name, value in options.items():
        jax.config.update(name, value)


@contextmanager
def _cluster(address: str) -> Iterator[Executor]:
    try:
        from distributed import Client
    except ImportError:
        raise InputError('A scheduler needs Dask: pip install "dask[distributed]".') from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise InputError(
            f"No Dask scheduler answers at '{address}'. Start one with `dask scheduler`, and give "
            "the address that it prints. For local processes, give a number of workers instead."
        ) from None
    with client:
        try:
            client.wait_for_workers(1, timeout=6 * _CONNECT_SECONDS)
        except TimeoutError:
            raise NoAnswer(
                f"The scheduler at {address} has no workers. Start some with `dask worker`."
            ) from None
        yield client.get_executor(pure=False)


def _map(
    executor: Executor, busy: threading.Lock, task: Callable[[Any], Any], items: Iterable[Any]
) -> Iterator[Any]:
    import cloudpickle

    # Tasks that waited for tasks of their own could leave no worker free to run them.
    if not busy.acquire(blocking=False):
        yield from map(task, items)
        return
    futures = []
    try:
        try:
            packed = cloudpickle.dumps(task)
        except (pickle.PicklingError, TypeError) as error:
            raise InputError(
                f"The study cannot be sent to workers: {error}. Open files and connections "
                "inside the model function, or use one worker."
            ) from None
        futures += [executor.submit(_work, packed, cloudpickle.dumps(item)) for item in items]
        yield from (future.result() for future in futures)
    except Exception as error:
        # Dask's error is known by name, since Dask may not be installed.
        if not isinstance(error, BrokenExecutor) and type(error).__name__ != "KilledWorker":
            raise
        raise NoAnswer(
            "A worker process ended unexpectedly: the model crashed it, or memory ran out. "
            "Use fewer workers, or one to see the cause."
        ) from None
    finally:
        busy.release()
        for future in futures:
            future.cancel()


_thread_pools = cache(ThreadpoolController)


def _work(task: bytes, item: bytes) -> Any:
    """Under the parent's settings, and so with its rounding. JAX's arrays need them to unpickle."""
    import scipy.linalg  # noqa: F401  (its BLAS must be loaded to be limited)

    with precise(), _thread_pools().limit(limits=1, user_api="blas"):
        return pickle.loads(task)(pickle.loads(item))
