import threading
import time
from types import SimpleNamespace

import pytest
import torch

from asr import hardware, workers


@pytest.fixture
def idle_cores(monkeypatch):
    def set_to(count):
        monkeypatch.setattr(workers._load, "idle_cores", lambda: count)

    return set_to


@pytest.mark.parametrize(
    ("threads", "idle", "teams"), [(3, 3, [1, 1, 1]), (7, 8, [1, 2, 2, 2]), (8, 1, [1, 1, 1, 1])]
)
def test_workers_share_out_any_number_of_threads_that_are_idle(idle_cores, threads, idle, teams):
    idle_cores(idle)
    all_busy = threading.Barrier(len(teams), timeout=60)

    def team(task):
        all_busy.wait()
        return task, torch.get_num_threads()

    with hardware.using_threads(threads):
        pool = workers.Workers(torch.device("cpu"), most=9)
        tasks, found = zip(*pool.map(team, range(pool.count)), strict=True)
        assert torch.get_num_threads() == threads
    assert (list(tasks), sorted(found)) == (list(range(len(teams))), teams)


def test_an_error_is_raised_once_no_task_is_under_way_and_the_rest_are_dropped():
    begun, ended = [], []

    def work(task):
        if task == 0:
            raise KeyError
        begun.append(task)
        time.sleep(0.05)
        ended.append(task)

    with hardware.using_threads(2), pytest.raises(KeyError):
        workers.Workers(torch.device("cpu"), most=2).map(work, range(1000))
    assert sorted(begun) == sorted(ended) and len(begun) < 999


@pytest.mark.parametrize(
    ("others", "own", "idle"), [(0.1, 3, 4), (1, 3, 3), (2.5, 0, 1), (4, 0, 1)]
)
def test_only_other_programs_on_our_own_cores_count_as_load(monkeypatch, others, own, idle):
    clock = SimpleNamespace(now=0)

    def cpu_times(percpu):
        used = [(others + own) / 4] * 4 + [1] * 4
        return [SimpleNamespace(user=share * clock.now, system=0) for share in used]

    monkeypatch.setattr(workers, "allowed_cores", lambda: set(range(4)))
    monkeypatch.setattr(workers, "psutil", SimpleNamespace(cpu_times=cpu_times))
    times = SimpleNamespace(monotonic=lambda: clock.now, process_time=lambda: own * clock.now)
    monkeypatch.setattr(workers, "time", times)
    load = workers.Load()
    clock.now = 10
    assert load.idle_cores() == idle
