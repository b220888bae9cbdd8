"""What `bitstate run` tells a tool, however the user told it."""

import os
import re
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from samples import make_legacy, write_small, write_split

import ggml_bitstate
from ggml_bitstate import BitStateError
from ggml_bitstate.base import machine
from ggml_bitstate.build.builder import SUFFIX, build
from ggml_bitstate.models.header import read_header
from ggml_bitstate.models.writer import f32, write_gguf
from ggml_bitstate.run.request import Request
from ggml_bitstate.run.tools import command, invocation
from ggml_bitstate.run.tools import flags as flag


@pytest.fixture
def told(built, small, tmp_path, monkeypatch):
    """Gives the invocation for a command, without compiling its tool."""
    monkeypatch.setattr(command, "trusted_build", lambda *_: built)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("BITSTATE_CACHE", str(tmp_path / "cache"))
    (tmp_path / "llama.cpp").mkdir()

    def tell(*words, kernel="int8", config=""):
        (tmp_path / "llama.cpp/config.ini").write_text(config)
        call = invocation.Invocation(words[0], [str(word) for word in words[1:]])
        command.prepare(call, Request.of(kernel, None)).plan.announce()
        return call

    return tell


@pytest.fixture
def legacy(tmp_path):
    return make_legacy(write_small(tmp_path / "models" / "old.gguf"))


def is_converted(path):
    header = read_header(Path(path))
    return header.path.name == "old.gguf" and not header.legacy


@pytest.mark.parametrize("option", [flag.MODEL, flag.DRAFT], ids=["main", "draft"])
def test_every_spelling_of_a_model_is_checked_and_converted(told, legacy, option, tmp_path, monkeypatch):
    def ways(path):
        for word in (*option.flags, "--" + option.flags[-1][2:].replace("-", "_")):
            yield lambda word=word: told("llama-server", word, path)
        for key in option.keys:
            yield lambda key=key: told("llama-server", config=f"[*]\n  {key} = {path} ; mine\n")
        for name in option.variables:
            with monkeypatch.context() as patch:
                patch.setenv(name, str(path))
                yield lambda: told("llama-server")

    for way in ways(legacy):
        assert is_converted(*way().values(option))
    (tmp_path / "cut.gguf").write_bytes(legacy.read_bytes()[:-99])
    for way in ways(tmp_path / "cut.gguf"):
        with pytest.raises(BitStateError, match="truncated"):
            way()


def test_a_draft_need_not_be_ternary_and_a_prompt_is_not_a_flag(told, small, tmp_path):
    write_gguf(tmp_path / "dense.gguf", "llama", {}, [f32("w", np.ones((4, 4)))])
    words = ["-p", "-m", "-md", str(tmp_path / "dense.gguf"), "-m", str(small.path), "-t", "-1"]
    assert told("llama-cli", *words).arguments[: len(words)] == words


def test_shards_in_other_folders(told, tmp_path):
    first, second, third = write_split(tmp_path / "split")
    moved = make_legacy(third).rename(tmp_path / third.name)
    call = told("llama-cli", "-m", first, "--shard", moved)
    paths = [Path(text) for text in call.values(flag.MODEL) + call.values(flag.SHARDS)]
    assert [path.name for path in paths] == [first.name, second.name, third.name]
    assert not any(read_header(path).legacy for path in paths)


def test_the_routers_models(told, legacy, tmp_path, capsys):
    plain = write_small(legacy.parent / "sub" / "new.gguf")
    (legacy.parent / "bad.gguf").write_text("<html>")
    folder = Path(*told("llama-server", "--models-dir", legacy.parent).values(flag.MODELS_FOLDER))
    assert sorted(path.name for path in folder.iterdir()) == ["old.gguf", "sub"]
    assert is_converted(folder / "old.gguf") and (folder / "sub/new.gguf").samefile(plain)
    assert "will not offer bad.gguf" in capsys.readouterr().err
    assert told("llama-server", "--models-dir", plain.parent).arguments[:2] == ["--models-dir", str(plain.parent)]

    (tmp_path / "p.ini").write_text(f"version = 1\n[mine]\nmodel = {legacy}\nthreads = 1\n")
    call = told("llama-server", "--models-preset", tmp_path / "p.ini")
    presets = invocation.read_ini(Path(*call.values(flag.PRESETS)))
    assert is_converted(presets["mine"]["model"]) and presets["mine"]["threads"] == "1" and "-t" not in call.arguments


def test_the_users_own_threads_are_kept(told, monkeypatch, capsys):
    default = ["-t", str(machine.usable_cores())]
    assert told("llama-cli").arguments == default
    assert told("llama-cli", config="[*]\nthreads = 1").arguments == []
    monkeypatch.setenv("LLAMA_ARG_THREADS", "1")
    assert told("llama-cli").arguments == [] and told("llama-bench").arguments == default  # which does not read it
    assert told("llama-bench", "-t", "1-1+100").arguments == ["-t", "1-1+100"] and not capsys.readouterr().err


def test_turning_repacking_off_is_refused_unless_stock_is_wanted(told, monkeypatch):
    for words in (["llama-cli", "--no-repack"], ["llama-cli", "--repack", "-nr"], ["llama-bench", "--repack", "0"]):
        with pytest.raises(BitStateError, match="stock would run in place of int8"):
            told(*words)
        assert told(*words, kernel="stock").arguments[0] == words[1]
    monkeypatch.setenv("LLAMA_ARG_REPACK", "false")
    with pytest.raises(BitStateError, match="repacking is turned off"):
        told("llama-cli")
    assert told("llama-cli", "--repack").arguments[0] == "--repack"


def test_the_library_itself_warns_when_stock_runs_instead(bitstate, built, small):
    bench = ("run", "--", "llama-bench", "-m", small.path, "-p", 0, "-n", "1-2", "-r", 1)
    assert "runs on stock" not in bitstate.ok(*bench).stderr
    assert bitstate.ok(*bench, "--repack", "1,0").stderr.count("runs on stock, not bitstate") == 1


@pytest.mark.parametrize("mapped", [True, False])
@pytest.mark.linux
def test_mlock_locks_the_repacked_weights_and_not_the_files_copy(built, tmp_path, mapped):
    def locked():
        return 1024 * int(re.search(r"VmLck:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    path, before = write_small(tmp_path / "m.gguf", layers=3, width=1024, ffn=2048, tied=False), locked()
    assert resource.getrlimit(resource.RLIMIT_MEMLOCK)[0] not in range(path.stat().st_size * 5 // 4)
    llama = ggml_bitstate.Llama(path, kernel="int8", use_mlock=True, use_mmap=mapped, n_ctx=64, verbose=False)
    assert 0.95 < (locked() - before) / path.stat().st_size < 1.2
    maps = re.findall(r"(?ms)^\S+ \S+ \S+ \S+ (\d+).*?^Locked:\s*(\d+)", Path("/proc/self/smaps").read_text())
    assert 1024 * sum(int(kb) for inode, kb in maps if inode == "0") > 0.85 * path.stat().st_size
    llama.close()
    assert locked() - before < 0.1 * path.stat().st_size


@pytest.mark.parametrize("mapped", [True, False])
def test_int8_mapped_says_so_when_it_has_to_copy(built, small, capfd, mapped):
    script = f"import ggml_bitstate as g; m = g.Llama({str(small.path)!r}, kernel='int8-mapped', use_mmap={mapped}, "
    script += "verbose=False); m.eval([1, 2])"
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | {"GGML_BITSTATE_REPORT": "1"})
    said = capfd.readouterr().err
    assert said.count("runs on a copy") == (not mapped) and re.search(r"int8-mapped \S+ ran 100.0%", said)


def test_ld_library_path_cannot_replace_our_libraries(bitstate, built, small, tmp_path):
    build("default", ("llama-bench",))
    (tmp_path / "empty.c").write_text("int other;")
    subprocess.run(["cc", "-shared", "-o", tmp_path / "other", tmp_path / "empty.c"], check=True)
    for library in built.bin.glob(f"lib*{SUFFIX}*"):
        os.link(tmp_path / "other", tmp_path / library.name)
    env = {"LD_LIBRARY_PATH": tmp_path}
    assert bitstate.json("tg128", small.path, "-n", 1, "-r", 1, env=env)[1]["kernel_share"] == 1
    assert "ran 100.0%" in bitstate.ok("run", "--", "llama-bench", "-m", small.path, "-p", 0, "-n", 1, env=env).stderr
