import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from captions.errors import InputError
from pipeline.home import lock
from pipeline.home.folder import Home

HOUR = 3600


@pytest.fixture
def home(tmp_path):
    home = Home(tmp_path)
    home.create()
    return home


def takes(holding):
    try:
        with holding:
            return True
    except InputError:
        return False


def age(home, seconds):
    os.utime(home.path / "lease", (time.time() - seconds,) * 2)


def test_a_command_keeps_out_commands_and_runs_until_it_is_killed(home, monkeypatch):
    monkeypatch.setattr(lock, "SECONDS_TO_WAIT", 0)
    code = (
        "import sys; from pipeline.home import folder, lock\n"
        "with lock.locked(folder.Home(sys.argv[1]), 'prune'): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, home.path], **pipes) as holder:
        holder.stdout.readline()
        for second in (lock.locked(home, "rollback"), lock.leased(home, "a", HOUR)):
            with pytest.raises(InputError, match=f"by prune .process {holder.pid} "), second:
                pass
        holder.kill()
    assert takes(lock.locked(home, "rollback"))


def test_a_lease_outlives_its_task_and_admits_only_its_own_run(home):
    assert takes(lock.leased(home, "a", HOUR))
    assert not takes(lock.leased(home, "b", HOUR))
    with pytest.raises(InputError, match="by the Kubeflow run a"), lock.locked(home, "prune"):
        pass
    with lock.leased(home, "a", HOUR):
        assert takes(lock.leased(home, "a", HOUR))


def test_a_run_releases_only_its_own_lease(home):
    takes(lock.leased(home, "a", HOUR))
    lock.release(home, "b")
    assert not takes(lock.locked(home, "prune"))
    lock.release(home, "a")
    assert takes(lock.locked(home, "prune"))


def test_a_dead_runs_lease_ends_and_the_run_cannot_come_back_over_the_next(home):
    takes(lock.leased(home, "a", HOUR))
    age(home, HOUR - 600)
    assert not takes(lock.leased(home, "b", 1))  # the holder's term counts
    age(home, HOUR + 1)
    assert takes(lock.locked(home, "prune")) and takes(lock.leased(home, "b", HOUR))
    assert not takes(lock.leased(home, "a", HOUR))


def test_a_running_task_keeps_its_lease_fresh(home, monkeypatch):
    monkeypatch.setattr(lock, "REFRESHES_PER_TERM", HOUR * 100)
    with lock.leased(home, "a", HOUR):
        age(home, 2 * HOUR)
        deadline = time.monotonic() + 60
        while (home.path / "lease").stat().st_mtime < time.time() - HOUR:
            assert time.monotonic() < deadline
            time.sleep(0.01)
    assert not takes(lock.leased(home, "b", HOUR))


def test_a_task_that_loses_its_lease_is_stopped(home, monkeypatch, request):
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # as cli.main does
    request.addfinalizer(lambda: signal.signal(signal.SIGTERM, before))
    monkeypatch.setattr(lock, "REFRESHES_PER_TERM", HOUR * 100)
    with pytest.raises(KeyboardInterrupt), lock.leased(home, "a", HOUR):
        (home.path / "lease").unlink()
        for _ in range(6000):
            time.sleep(0.01)


def test_of_runs_that_start_together_one_wins(home):
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(takes, [lock.leased(home, str(run), HOUR) for run in range(8)])) == 1


def test_a_damaged_lease_holds_nothing(home):
    (home.path / "lease").write_text("{")
    assert takes(lock.leased(home, "a", HOUR))
