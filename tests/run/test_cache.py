"""`bitstate cache` removes only what is ours, and nothing that is in use."""

import os
import subprocess
import sys
import time

import pytest
from samples import make_legacy, write_small

from ggml_bitstate.base import storage
from ggml_bitstate.build.builder import kernels_folder
from ggml_bitstate.cli.main import main
from ggml_bitstate.run import cache

MAKE_A_COPY = """
import sys
from pathlib import Path
from ggml_bitstate.base.catalogue import PQ2_0
from ggml_bitstate.models import cached_copies, model
cached_copies.loadable(model.open_model(Path(sys.argv[1])), {PQ2_0.type_id: PQ2_0})
"""
BECOME_A_TOOL = """
import os
from ggml_bitstate.models.resolve import resolve
resolve("shape:qwen3-tiny")
os.execv("/bin/sh", ["sh", "-c", "echo ready; read -r line"])
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("BITSTATE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("BITSTATE_VENDOR", str(tmp_path / "cache/vendor"))
    return tmp_path / "cache"


def listed(bitstate):
    return {row["name"]: row for row in bitstate.json("cache")}


def put(path, text="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def copy_of_nothing(home, number):
    path = put(home / f"models/twin-{number:012}/old.gguf")
    put(storage.stamp_of(path))
    return path


def test_sizes_last_use_and_removal(bitstate, home):
    assert listed(bitstate) == {} and not home.exists()
    bitstate.ok("make-model", "shape:qwen3-tiny", "--type", "Q2_0")
    (path,) = home.glob("models/*.gguf")
    os.utime(path, ns=(10**18, path.stat().st_mtime_ns))
    row = listed(bitstate)["shape:qwen3-tiny:Q2_0"]
    assert row["last_use"].startswith("2001-09-09") and 0 <= row["bytes"] - path.stat().st_size < 100
    assert "making" not in bitstate.ok("make-model", "shape:qwen3-tiny:Q2_0").stderr
    assert listed(bitstate)["shape:qwen3-tiny:Q2_0"]["last_use"] > "2020" and " kB " in bitstate.ok("cache").stdout
    bitstate.ok("cache", "clean")
    assert path.exists() and "removed" in bitstate.ok("cache", "remove", row["name"]).stdout and not path.exists()


def test_clean_takes_what_is_stale_and_nothing_of_the_users(bitstate, home, tmp_path):
    kept, gone = (make_legacy(write_small(tmp_path / name)) for name in ("kept.gguf", "gone.gguf"))
    for path in (kept, gone):
        subprocess.run([sys.executable, "-c", MAKE_A_COPY, path], check=True)
    gone.unlink()
    (twin,) = home.glob("models/*/gone.gguf")
    idle, lately = put(home / "vendor/build-0123456789ab/bin/x"), put(home / "vendor/build-ba9876543210/x")
    current = put(kernels_folder() / "x")
    (idle.parent / "link").symlink_to(put(tmp_path / "outside/file").parent)
    (home / "vendor/build-aaaaaaaaaaaa").symlink_to(tmp_path / "outside")
    for folder in (idle.parent.parent, current.parent, tmp_path / "outside"):
        os.utime(folder, (0, time.time() - 40 * 24 * 3600))
    stale = [twin, idle, put(home / "models/demo.r0.gguf"), put(home / "downloads/llama_cpp_python-0.3.1.tar.gz")]
    stale += [put(home / "models/.demo.r1.gguf.0123abcd.part"), copy_of_nothing(home, 1)]
    theirs = [put(home / "models/mine.gguf"), put(twin.with_name("mine.gguf")), put(home / "vendor/notes"), kept]
    assert sum(bool(row["stale"]) for row in listed(bitstate).values()) == len(stale)
    for _ in range(2):
        bitstate.ok("cache", "clean")
    assert not any(path.exists() for path in stale)
    assert all(
        p.exists() for p in [*theirs, lately, current, tmp_path / "outside/file", *home.glob("models/*/kept.gguf")]
    )
    assert len(listed(bitstate)) == 3
    for name in ("mine.gguf", "..", str(kept), "models"):
        assert "nothing stored is called" in bitstate.refuses("cache", "remove", name)
    assert "remove NAME" in bitstate.refuses("cache", "remove")


def test_a_model_is_in_use_for_as_long_as_the_tool_runs(bitstate):
    with subprocess.Popen([sys.executable, "-c", BECOME_A_TOOL], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as tool:
        assert tool.stdout.readline() == b"ready\n" and listed(bitstate)["shape:qwen3-tiny"]["in_use"]
        assert "is in use" in bitstate.refuses("cache", "remove", "shape:qwen3-tiny")
    bitstate.ok("cache", "remove", "shape:qwen3-tiny")


def test_what_is_being_made_is_in_use(bitstate, home):
    build = put(home / "vendor/build-0123456789ab/x")
    with storage.locked(home / "vendor/llama.cpp"), storage.scratch_for(home / "models/demo.r1.gguf") as part:
        assert "is in use" in bitstate.refuses("cache", "remove", build.parent.name)
        bitstate.ok("cache", "clean")
        assert part.exists() and build.exists()


def test_a_build_that_this_process_uses_is_held(bitstate, built, monkeypatch):
    monkeypatch.setenv("BITSTATE_VENDOR", str(built.home))
    rows = listed(bitstate)
    assert rows[built.bin.parent.name]["in_use"] and rows["llama.cpp"]["in_use"]


def test_several_at_once_remove_each_thing_once(bitstate, home):
    stale = [copy_of_nothing(home, i) for i in range(300)]
    lines = [bitstate.line("cache", *action) for action in (["clean"], [], ["clean"])]
    running = [subprocess.Popen(line, stdout=subprocess.PIPE, text=True) for line in lines]
    printed = "".join(own.communicate()[0] for own in running)
    assert [own.returncode for own in running] == [0, 0, 0] and printed.count("removed twin-") == len(stale)
    assert not list((home / "models").glob("twin-*"))


@pytest.mark.parametrize("action", ["list", "clean"])
def test_a_file_may_go_after_it_was_listed(home, monkeypatch, capsys, action):
    part = put(home / "models/.demo.r1.gguf.0123abcd.part")
    (item,) = cache.items()
    part.unlink()
    monkeypatch.setattr(cache, "items", lambda: [item])
    assert main(["cache", action]) == 0 and part.name not in capsys.readouterr().out


def test_everything_of_ours_can_be_removed_at_once(bitstate, home, tmp_path):
    subprocess.run([sys.executable, "-c", MAKE_A_COPY, make_legacy(write_small(tmp_path / "m.gguf"))], check=True)
    put(home / "downloads/llama_cpp_python-0.3.1.tar.gz")
    put(kernels_folder() / "x")
    theirs = put(home / "models/mine.gguf")
    with subprocess.Popen([sys.executable, "-c", BECOME_A_TOOL], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as tool:
        tool.stdout.readline()
        done = bitstate("cache", "remove", "--all")
        assert done.returncode == 2 and "shape:qwen3-tiny could not be removed" in done.stderr
        assert list(listed(bitstate)) == ["shape:qwen3-tiny"]
    bitstate.ok("cache", "remove", "--all")
    assert [path for path in storage.files_under(home) if path.stat().st_size] == [theirs]
    assert (tmp_path / "m.gguf").exists()
    for words in (["--all"], ["clean", "--all"], ["remove", "demo", "--all"]):
        assert "remove --all" in bitstate.refuses("cache", *words)
