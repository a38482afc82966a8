import os
import signal

import pytest

from robotctl import RobotctlError, progress
from robotctl.parallel import run_jobs


def test_a_dead_workers_job_is_run_again_and_no_other_is(tmp_path):
    def work(job):
        with (tmp_path / str(job)).open("a") as starts:
            starts.write("x")
        if job == 2 and (tmp_path / "2").read_text() == "x":
            os.kill(os.getpid(), signal.SIGKILL)
        return job * job

    assert sorted(run_jobs(work, range(5), 2)) == [0, 1, 4, 9, 16]
    assert [(tmp_path / str(job)).read_text() for job in range(5)] == ["x", "x", "xx", "x", "x"]


def test_a_job_that_kills_every_worker_ends_the_run():
    with pytest.raises(RobotctlError, match="keep dying"):
        list(run_jobs(os._exit, [1], 2))


def test_workers_are_replaced_after_their_lifetime():
    pids = list(run_jobs(lambda _: os.getpid(), range(5), 1, lifetime=2))
    assert pids == [os.getpid()] * 2 + [pids[2]] * 2 + [pids[4]]
    assert len(set(pids)) == 3


def test_without_a_terminal_progress_is_lines_with_the_time_left(monkeypatch, capsys):
    now_s = [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now_s[0])
    with progress.progress("Collecting", 100) as advance:
        for now_s[0] in (1, 61, 62):
            advance(10, "[fast]")
    assert capsys.readouterr().err == "Collecting: 20%, [fast], 0:08:00 left\n"
