"""Nothing is left behind, and nothing damaged is kept."""

import subprocess
import sys
import time

import psutil
import pytest
from processes import once_it_has_children

from ggml_bitstate.base import storage
from ggml_bitstate.base.catalogue import Q2_0
from ggml_bitstate.models import cached_copies
from ggml_bitstate.models.resolve import resolve


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BITSTATE_CACHE", str(tmp_path))
    return tmp_path


def test_a_killed_writers_part_is_removed_and_a_live_ones_is_not(cache):
    script = "import os, sys, pathlib; from ggml_bitstate.base.storage import new_file\n"
    script += "with new_file(pathlib.Path(sys.argv[1])): os.kill(os.getpid(), 9)"
    subprocess.run([sys.executable, "-c", script, cache / "models/twin-0/m.gguf"])
    (abandoned,) = cache.rglob("*.part")
    (users := cache / "models" / ".notes.part").touch()
    with storage.new_file(cache / "models" / "live") as live:
        resolve("shape:qwen3-tiny")
        assert (abandoned.exists(), live.exists(), users.exists()) == (False, True, True)


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-9] + bytes(9)], ids=["cut", "zeroed"])
def test_a_damaged_stand_in_or_copy_is_made_again(cache, damage, capsys):
    def stand_in():
        return resolve("shape:qwen3-tiny")

    for make in (stand_in, lambda: cached_copies.as_q2_0(stand_in(), {Q2_0.type_id: Q2_0})):
        good = make().path.read_bytes()
        capsys.readouterr()
        path = make().path
        assert not capsys.readouterr().err
        path.write_bytes(damage(good))
        assert make().path.read_bytes() == good and "made again" in capsys.readouterr().err


def assert_all_end(processes):
    deadline = time.monotonic() + 20
    while time.monotonic() < deadline:
        try:
            processes = [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]
        except psutil.NoSuchProcess:
            continue
        if not processes:
            return
        time.sleep(0.1)
    for process in processes:
        process.kill()
    pytest.fail(f"{processes} outlived their parent")


def test_a_busy_worker_ends_with_a_killed_parent(built, bitstate, tiny, tmp_path):
    command = bitstate.line("tg128", tiny.path, "-n", 100_000, "-t", 1)
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        children = once_it_has_children(process, 2)
        time.sleep(1.5)  # until both are loaded, and one is decoding
        process.kill()
    assert_all_end(children)


def test_a_build_step_ends_with_a_killed_parent(tmp_path):
    script = "import pathlib; from ggml_bitstate.build.steps import run_logged\n"
    script += "run_logged('waiting', ['sh', '-c', 'sleep 99 & wait'], pathlib.Path('log'))"
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, stderr=subprocess.PIPE) as process:
        process.stderr.readline()
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    assert len(children) == 3  # the step, what it started, and the guard
    assert_all_end(children)
