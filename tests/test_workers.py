"""One seed gives one answer, wherever the work is done."""

import math
import multiprocessing
import os
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lindley as ly
from lindley.effort import inference
from lindley.estimators import samplers
from lindley.workers import spread_over

DECAY = Path(__file__).parents[1] / "examples" / "decay.toml"


def simulated(on_call=lambda: None):
    def model(x, theta):
        mean = math.exp(-theta * x)
        on_call()
        return ly.Normal(mean, 0.35)

    return ly.Study({"x": ly.Range(0, 2)}, {"theta": ly.Uniform(0.5, 5)}, model, runs=3)


def signing(folder):
    """A slow call that leaves its process's number in a folder."""

    def sign():
        (folder / str(os.getpid())).touch()
        time.sleep(1e-3)

    return sign


def answer(result):
    return result.runs.tolist(), result.value, result.error


@pytest.fixture(scope="module")
def alone():
    return answer(ly.design(simulated()))


def test_processes_share_the_starts_and_change_nothing(command):
    one, two = (command("design", DECAY, "--json", "--workers", n).json for n in (1, 2))
    assert one["design"] == two["design"]
    assert (one["value"], one["error"]) == (two["value"], two["error"])


def test_processes_share_a_simulator_and_change_nothing(tmp_path, alone):
    assert answer(ly.design(simulated(signing(tmp_path)), workers=2)) == alone
    assert {int(path.name) for path in tmp_path.iterdir()} - {os.getpid()}


class Counting(ThreadPoolExecutor):
    tasks = 0

    def submit(self, *task):
        self.tasks += 1
        return super().submit(*task)


def test_an_executor_shares_the_draws_of_a_score(example, monkeypatch):
    monkeypatch.setattr(inference, "TASK", 1e-4)  # so that a short score is worth sharing
    monkeypatch.setattr(samplers, "_BATCH_NUMBERS", 2**13)
    study, runs = example("pk"), {"t": [0.5, 1, 4, 5, 20, 21]}
    with Counting(2) as executor:
        shared = ly.evaluate(study, runs, workers=executor)
    assert executor.tasks
    assert answer(shared) == answer(ly.evaluate(study, runs))


def test_an_executor_serves_update(tmp_path):
    data = {"x": [0.5, 1, 1.5], "y": [0.4, 0.2, 0.1]}
    with Counting(3) as executor:
        shared = ly.update(simulated(signing(tmp_path)), data, workers=executor)
    assert executor.tasks
    assert shared.posteriors == ly.update(simulated(), data).posteriors


def test_a_crashed_worker_is_reported():
    parent = os.getpid()

    def away(failure):
        return lambda: time.sleep(1e-3) if os.getpid() == parent else failure()

    with pytest.raises(ly.NoAnswer, match="worker process ended"):
        ly.design(simulated(away(lambda: os._exit(1))), workers=2)


def test_an_error_in_a_task_and_a_study_that_cannot_be_sent():
    lock, main = threading.Lock(), threading.main_thread().name

    def elsewhere():
        time.sleep(1e-3)
        assert threading.current_thread().name == main, "no licence"

    with ThreadPoolExecutor(2) as executor:
        with pytest.raises(ly.InputError, match=r"at the run x = \S+ with theta = \S+: no licence"):
            ly.design(simulated(elsewhere), workers=executor)
        with pytest.raises(ly.InputError, match="cannot be sent"):
            ly.design(simulated(lambda: lock.locked() or time.sleep(1e-3)), workers=executor)


def test_a_dask_cluster_survives_the_loss_of_a_worker(tmp_path, alone):
    distributed = pytest.importorskip("distributed")
    parent, ended, signed = os.getpid(), tmp_path / "ended", tmp_path / "signed"
    signed.mkdir()
    sign = signing(signed)

    def call():
        sign()
        if os.getpid() != parent:
            try:
                with ended.open("x") as file:  # only the first worker to get here can make it
                    file.write(str(os.getpid()))
            except FileExistsError:
                return
            os._exit(1)

    options = {"threads_per_worker": 1, "dashboard_address": "127.0.0.1:0", "scheduler_port": 0}
    with distributed.LocalCluster(
        n_workers=2, host="127.0.0.1", local_directory=str(tmp_path), **options
    ) as cluster:
        found = ly.design(simulated(call), workers=cluster.scheduler_address)
    assert answer(found) == alone
    assert {int(path.name) for path in signed.iterdir()} > {parent, int(ended.read_text())}


@settings(max_examples=10)
@given(st.integers(1, 5), st.lists(st.integers(), max_size=20))
def test_results_come_in_order(count, items):
    with ThreadPoolExecutor(count) as executor, spread_over(executor) as mapper:
        assert list(mapper(lambda item: -item, items)) == [-item for item in items]


@pytest.mark.parametrize("workers", [0, 2.5, True, 10_000])
def test_a_bad_number_of_workers_is_refused(workers):
    with pytest.raises(ly.InputError, match="workers must be a whole number"):
        ly.design(DECAY, workers=workers)


def test_workers_and_a_scheduler_are_not_both_taken(command):
    found = command("design", DECAY, "--workers", 2, "--scheduler", "unused")
    assert found.status == 2
    assert "not both" in found.err


def test_an_executor_that_would_fork_is_refused():
    executor = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
    with executor, pytest.raises(ly.InputError, match="forks"):
        ly.design(DECAY, workers=executor)
