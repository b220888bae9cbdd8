"""`chat`, the kernel `auto` and `--version`, as a person who only wants to run a model meets them."""

import os
import re
import signal
import socket
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import bitnet_reference as bitnet
import numpy as np
import psutil
import pytest
from programs import CHATML, FRANCE, SHORT, python, template
from samples import gaussian, recoded, write_small, write_sparse

from ggml_bitstate.base import background, machine
from ggml_bitstate.base.catalogue import PQ2_0
from ggml_bitstate.base.programs import PROGRAMS
from ggml_bitstate.build.builder import NINJA
from ggml_bitstate.build.steps import run_logged
from ggml_bitstate.cli.main import main
from ggml_bitstate.cli.options import parse
from ggml_bitstate.cli.passing import SHOWN
from ggml_bitstate.kernels import native
from ggml_bitstate.models import shapes
from ggml_bitstate.models.model import open_model
from ggml_bitstate.models.resolve import resolve
from ggml_bitstate.models.writer import f32, write_gguf
from ggml_bitstate.run.choice import best_head

ECHO = (
    "{% for m in messages %}{% if m.content.startswith('Echo') %}"
    "{{ raise_exception('<' ~ '<' ~ m.content ~ '>' ~ '>') }}{% endif %}{{ m.content }}{% endfor %}"
)


# chat


def test_one_answer_and_one_line_about_the_choice(bitstate, programs):
    done = bitstate.ok("chat", "demo", FRANCE, *SHORT)
    assert done.stdout == "The capital of France is Paris.\n"
    said = [line for line in done.stderr.splitlines() if "making demo" not in line and "writing" not in line]
    assert len(said) == 1 and re.search(
        r"kernel int8(-base3)? \(\w+\), a context of 256 tokens, \d+ thread", said[0]
    ), said


@pytest.mark.parametrize(
    ("flags", "piped"),
    [
        ((), FRANCE.encode()),
        ((), f"{FRANCE}\r\n".encode("utf-16")),
        (("-p", "/exit Answer in English."), FRANCE.encode()),
    ],
    ids=["plain", "windows", "with -p"],
)
def test_piped_input(bitstate, programs, flags, piped):
    done = subprocess.run(bitstate.line("chat", "demo", *flags, *SHORT, "-n", 30), input=piped, capture_output=True)
    assert done.returncode == 0 and b"Paris" in done.stdout and b"/exit" not in done.stdout


def prompt_of(bitstate, *flags, **streams):
    """What llama-cli is given, as it prints it back under a template that fails with the user's words."""
    (bitstate.folder / "echo.jinja").write_text(ECHO, encoding="utf-16")
    line = bitstate.line("chat", "demo", "--chat-template-file", "echo.jinja", *SHORT, *flags)
    done = subprocess.run(line, cwd=bitstate.folder, capture_output=True, **streams)
    return re.findall(r"<<(.*?)>>", done.stderr.decode(), re.DOTALL)[-1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_prompt_file_is_decoded_and_piped_text_follows_it(bitstate, programs, tmp_path, encoding):
    (tmp_path / "p.txt").write_text("Echo: café\n", encoding=encoding, newline="\r\n")
    assert prompt_of(bitstate, "-f", "p.txt", input=b"\x1b[31mred\x1b[m\n") == "Echo: café\n\n\x1b[31mred\x1b[m"


def test_standard_input_of_any_kind_is_read_once(bitstate, programs, tmp_path):
    ours, theirs = socket.socketpair()
    with ours:
        ours.sendall(b"Echo: socket")
    (tmp_path / "p.txt").write_text("Echo: file")
    with theirs, (tmp_path / "p.txt").open() as file:
        assert prompt_of(bitstate, stdin=theirs) == "Echo: socket"
        assert prompt_of(bitstate, "-f", "/dev/stdin", stdin=file) == "Echo: file"


def test_a_prompt_that_does_not_fit_gets_one_message_and_no_answer(bitstate, programs, small):
    done = bitstate("chat", small.path, "word " * 500, "-c", 256, *CHATML)
    assert (done.returncode, done.stdout) == (2, "")
    _plan, error = done.stderr.splitlines()
    assert re.search(r"has 25\d\d tokens, and the context size is 256: .* larger -c", error)


def test_ctrl_c_during_an_answer(bitstate, programs, small, tmp_path):
    line = bitstate.line("chat", small.path, "-p", "Hi", "--ignore-eos", "-n", -1, *CHATML)
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(line, env=os.environ | {"TMPDIR": str(tmp_path)}, **pipes) as chat:
        assert chat.stdout.read(1)
        chat.send_signal(signal.SIGINT)
        assert b"interrupted" in chat.communicate(timeout=60)[1] and chat.returncode == 130
    assert not list(tmp_path.iterdir())


@pytest.mark.linux
def test_an_answer_that_cannot_be_written_is_a_failure(bitstate, programs):
    with Path("/dev/full").open("w") as full:
        line = bitstate.line("chat", "demo", "-p", FRANCE, *SHORT)
        done = subprocess.run(line, stdin=subprocess.DEVNULL, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2 and "No space left" in done.stderr


@pytest.mark.parametrize("thinks", [False, True])
def test_an_answer_ends_when_its_reader_has_gone(bitstate, programs, small, thinks):
    flags = template(programs, "Qwen3.5-4B") if thinks else CHATML
    line = bitstate.line("chat", small.path, "-p", "Hi", "--ignore-eos", "--context-shift", *flags)
    with subprocess.Popen(line, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as chat:
        chat.stdout.close()
        assert chat.wait(60) == 128 + signal.SIGPIPE


def test_thinking_alone_is_no_answer(bitstate, programs):
    asked = ("chat", "demo", "-p", FRANCE, *SHORT, *template(programs, "Qwen3.5-4B"))
    done = bitstate(*asked)
    assert (done.returncode, done.stdout.strip()) == (2, "") and "--reasoning off" in done.stderr
    assert bitstate.ok(*asked, "--reasoning", "off").stdout.strip()


def test_an_answer_that_fills_the_context_says_so(bitstate, programs, small):
    assert "cut short" in bitstate.ok("chat", small.path, "-p", "Hi", "--ignore-eos", "-c", 256, *CHATML).stderr


def test_a_batch_of_one_gives_the_same_answer(bitstate, programs):
    assert bitstate.ok("chat", "demo", "-p", FRANCE, *SHORT, "-b", 1).stdout == "The capital of France is Paris.\n"


@pytest.mark.parametrize(
    ("flag", "value"),
    [("-b", 0), ("-c", 1), ("-np", 0), ("--mirostat", 3), ("-ncffn", 10**9), ("--rope-scale", 0), ("--temp", "nan")],
)
def test_a_value_that_llama_cpp_would_die_of_is_named(bitstate, flag, value):
    assert f"is {value}: use" in bitstate.refuses("chat", "demo", "-p", "Hi", flag, value, env={"CC": "no-compiler"})


def test_any_other_failed_assertion_is_put_in_words(bitstate, programs, tmp_path):
    path = write_small(tmp_path / "m.gguf", metadata={"qwen3.expert_count": 100_000})
    assert "cannot run this model" in bitstate.refuses("chat", path, "-p", "Hi", *CHATML)


def test_what_is_refused_before_anything_is_built(bitstate, small, tmp_path):
    def refusal(*arguments):
        return bitstate.refuses(*arguments, env={"BITSTATE_VENDOR": tmp_path / "vendor"})

    mute = write_small(tmp_path / "mute.gguf", metadata={"tokenizer.ggml.model": "none"})
    assert "no chat template" in refusal("chat", small.path, "-p", "Hi")
    assert "no tokenizer" in refusal("chat", mute, "-p", "Hi") and "no tokenizer" in refusal("serve", mute, "--port", 0)
    assert "no prompt" in refusal("chat", small.path) and "twice" in refusal("chat", "demo", "Hi", "-p", "Hi")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "is in use" in refusal("serve", small.path, "--port", taken.getsockname()[1])
    assert not (tmp_path / "vendor").exists()


def test_only_exact_flags_are_ours():
    words = ["chat", "--temp", "0", "m", "-np", "2", "-n", "-1", "-sys", "-p", "-p", "-k", "-kvu", "--", "-k"]
    options = parse(words)
    assert (options.model, options.prompt, options.question, options.kernel) == ("m", "-k", [], "auto")
    assert options.passed == ["--temp", "0", "-np", "2", "-n", "-1", "-sys", "-p", "-kvu", "-k"]


@pytest.mark.parametrize(
    ("line", "passed"),
    [
        ("m why so", ""),
        ("-t=2 m --seed -1 why --no-warmup so", "-t 2 --seed -1 --no-warmup"),
        ("--jinja m why --control-vector-layer-range 1 2 so", "--jinja --control-vector-layer-range 1 2"),
    ],
)
def test_the_words_after_the_model_are_the_question(line, passed):
    options = parse(["chat", *line.split()])
    assert (options.model, options.question, options.passed) == ("m", ["why", "so"], passed.split())


@pytest.mark.parametrize(("command", "flags"), [("chat", "-t -c -f -sys"), ("serve", "-t -c --api-key --embeddings")])
def test_help_leads_with_what_people_use(bitstate, programs, command, flags):
    usual, research = bitstate.ok(command, "--help").stdout.split("for research:")
    assert all(f"\n  {flag} " in usual for flag in flags.split()) and "--kernel" in research and "--isa" not in usual
    tool = programs.bin / {"chat": "llama-cli", "serve": "llama-server"}[command]
    known = re.findall(r"[-\w]+", subprocess.check_output([tool, "--help"], text=True))
    assert {flag for shown in SHOWN[command] for flag in shown.flags.split()} <= set(known)


# auto


def test_the_kernel_keeps_stocks_quality(chosen, small, tmp_path):
    by_row = write_small(tmp_path / "m.gguf", edit=lambda t: recoded(t, lambda codes, _: (codes, np.ones(1))))
    found = [chosen(model) for model in (small.path, by_row, "shape:bitnet-tiny")]
    assert [own["kernel"] for own in found] == ["int8", "int8-groups", "int8"]
    assert [own["head"] for own in found] == ["dense", "dense", "planes"] and found[0]["-c"] == "4096"
    assert chosen("shape:bitnet-tiny", head="dense")["head"] == "dense"
    assert chosen(small.path, "-c", "99")["-c"] == "99" and "-c" not in chosen(small.path, tool="llama-bench")


def test_the_storage_type_does_not_change_the_kernel(chosen, tmp_path):
    weights = bitnet.Weights.random(sub_norms=False)
    for order in ("GROUP_128", "TQ2_0"):
        assert chosen(bitnet.write(tmp_path / f"{order}.gguf", weights, order, "llama"))["kernel"] == "int8-groups"


@pytest.mark.parametrize(
    ("head", "rows", "chosen"),
    [
        ("f16", 50_000, "sketch"),
        ("q8_0", 50_000, "sketch"),
        ("f16", 999, "planes"),
        ("q8_0", 999, "dense"),
        (None, 50_000, "dense"),
    ],
)
def test_a_head_is_sketched_where_that_reads_less(tmp_path, head, rows, chosen):
    plan = shapes.contents(replace(shapes.SHAPES["qwen3-tiny"], vocabulary=rows), PQ2_0, head)
    assert best_head([open_model(write_sparse(tmp_path / "m.gguf", *plan))]) == chosen


@pytest.mark.parametrize(
    ("percents", "quota", "threads"), [([0] * 8, 9, 8), ([99, 60, 40], 9, 6), ([100] * 3, 2, 2), ([100] * 8, 9, 1)]
)
def test_threads_leave_busy_cores_alone(chosen, small, monkeypatch, percents, quota, threads):
    monkeypatch.setattr(machine, "_read", lambda _: "")
    monkeypatch.setattr(machine, "_quotas", lambda: [quota])
    monkeypatch.setattr(machine, "_allowed_cpus", lambda: set(range(8)))
    monkeypatch.setattr(psutil, "cpu_count", lambda **_: 8)
    monkeypatch.setattr(psutil, "cpu_percent", lambda *_, **__: percents)
    assert chosen(small.path)["-t"] == str(threads) and chosen(small.path, "-t", "3")["-t"] == "3"


def test_llama_is_quiet_and_chooses_unless_given_a_kernel(built):
    script = "import sys, ggml_bitstate as g; m = g.Llama(sys.argv[1], **eval(sys.argv[2])); m.eval([1])\n"
    script += "print(m.kernel, m.head, m.n_ctx())"
    path = resolve("shape:qwen3-tiny+f16").path
    quiet, auto, loud = (python(script, path, own) for own in ({"kernel": "bitstate"}, {}, {"verbose": True}))
    assert (quiet.stdout, quiet.stderr) == ("bitstate dense 512\n", "") and loud.stderr.count("\n") > 100
    assert auto.stdout == "int8 planes 4096\n" and auto.stderr.count("\n") == 1 and "kernel int8" in auto.stderr


@pytest.mark.llama
def test_llama_and_chat_make_the_same_choices(chosen, small, capsys):
    chosen(small.path, "-t", "1", "--spec-type", "none", tool="llama-cli")  # Llama cannot draft
    script = "import sys, ggml_bitstate as g; print(g.Llama(sys.argv[1], n_threads=1).n_threads_batch)"
    done = python(script, small.path)
    assert (done.stdout, done.stderr) == ("1\n", capsys.readouterr().err)


def test_a_quiet_llama_still_names_a_fallback_and_a_failure(built, tmp_path):
    plus_two = write_small(tmp_path / "m.gguf", edit=lambda t: recoded(t, lambda codes, scales: (codes + 1, scales)))
    broken = write_small(tmp_path / "broken.gguf", metadata={"qwen3.block_count": 3})
    script = "import sys, ggml_bitstate as g, pytest\n"
    script += "g.Llama(sys.argv[1], kernel='bitstate'); pytest.raises(ValueError, g.Llama, sys.argv[2])"
    said = python(script, plus_two, broken).stderr
    assert said.count("run on int8, not bitstate") == 1 and "blk.2." in said and said.count("\n") < 6, said


# The rest of the tree


def test_run_offers_every_program_that_the_tree_builds(built):
    listing = subprocess.run([NINJA, "-C", built.bin.parent, "-t", "targets", "all"], capture_output=True, text=True)
    only_a_deprecation_notice = {f"llama-{name}-cli" for name in ("llava", "gemma3", "minicpmv", "qwen2vl")}
    assert set(re.findall(r"(?m)^bin/(llama-[\w-]+):", listing.stdout)) - only_a_deprecation_notice == set(PROGRAMS)


@pytest.mark.llama
def test_tokenize_batched_bench_and_quantize(bitstate, small, tmp_path):
    assert (
        bitstate.ok("run", "--", "llama-tokenize", "-m", "shape:qwen3-tiny", "-p", "! t", "--ids").stdout
        == "[0, 256]\n"
    )
    sizes = ("-npp", 8, "-ntg", 2, "-npl", 2, "-c", 256)
    assert (
        "ran 100.0%" in bitstate.ok("run", "-k", "auto", "--", "llama-batched-bench", "-m", small.path, *sizes).stderr
    )
    bitstate.ok("run", "--", "llama-quantize", "--allow-requantize", small.path, "q8.gguf", "Q8_0")
    assert resolve(str(tmp_path / "q8.gguf"), ternary=False).tensors["blk.0.ffn_up.weight"].type_name == "Q8_0"


def write_projector(path, text_width, width=32, patch=8, side=32):
    """Gemma 3's kind, with one layer of random weights."""
    sizes = {"image_size": side, "patch_size": patch, "embedding_length": width, "feed_forward_length": width,
             "projection_dim": text_width, "block_count": 1, "attention.head_count": 2,
             "attention.layer_norm_epsilon": 1e-6, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}  # fmt: skip
    keys = {"clip.has_vision_encoder": True, "clip.projector_type": "gemma3", "clip.use_gelu": True}
    parts = ("attn_q", "attn_k", "attn_v", "attn_out", "ffn_up", "ffn_down")
    tensors = {f"v.blk.0.{part}.weight": (width, width) for part in parts}
    tensors |= {f"{name}.weight": (width,) for name in ("v.blk.0.ln1", "v.blk.0.ln2", "mm.soft_emb_norm")}
    tensors |= {
        "v.patch_embd.weight": (width, 3, patch, patch),
        "v.position_embd.weight": ((side // patch) ** 2, width),
    }
    tensors |= {"mm.input_projection.weight": (width, text_width)}
    keys |= {f"clip.vision.{key}": value for key, value in sizes.items()}
    write_gguf(path, "clip", keys, [f32(name, gaussian(*shape)) for name, shape in tensors.items()])
    return path


@pytest.mark.llama
def test_a_chat_handler_sees_an_image(small, tmp_path):
    script = """
import base64, sys
from ggml_bitstate import Llama
from llama_cpp.llama_chat_format import Llava15ChatHandler
model = Llama(sys.argv[1], chat_handler=Llava15ChatHandler(sys.argv[2], verbose=False))
for pixel in (b"\\xff\\0\\0", b"\\0\\0\\xff", b"\\xff\\0\\0"):
    url = "data:image/ppm;base64," + base64.b64encode(b"P6 32 32 255 " + pixel * 1024).decode()
    content = [{"type": "image_url", "image_url": {"url": url}}]
    model.create_chat_completion([{"role": "user", "content": content}], max_tokens=1)
    print(model._ctx.get_logits()[0])
"""
    red, blue, red_again = python(script, small.path, write_projector(tmp_path / "mmproj.gguf", 384)).stdout.split()
    assert red == red_again != blue


@pytest.mark.llama
def test_the_version_needs_nothing_built(bitstate, tmp_path):
    said = bitstate.ok("--version", env={"BITSTATE_VENDOR": tmp_path}).stdout
    assert re.fullmatch(
        rf"bitstate \d+\.\d+\.\d+, tree llama-cpp-python 0.3.38, instruction set {native.best_isa()}\n", said
    )
    assert not list(tmp_path.iterdir())


# A build beside a download


def test_work_runs_beside_a_slow_block_alone(monkeypatch):
    ran = []
    with background.meanwhile(lambda: ran.append("quick")):
        pass
    monkeypatch.setattr(background, "HEAD_START", 0)
    with background.meanwhile(lambda: ran.append("slow")):
        while not ran:
            time.sleep(0.01)
    assert ran == ["slow"]


def test_a_failure_stops_the_build_beside_it(tmp_path, monkeypatch):
    monkeypatch.setattr(background, "HEAD_START", 0)
    log = tmp_path / "log"
    with (
        pytest.raises(LookupError),
        background.meanwhile(lambda: run_logged("", ["sh", "-c", "echo $$; exec sleep 999"], log)),
    ):
        while not (log.exists() and log.read_text()):
            time.sleep(0.01)
        raise LookupError
    assert not psutil.pid_exists(int(log.read_text()))


def test_a_bad_results_folder_is_refused_without_waiting_for_the_build(small, tmp_path, monkeypatch, capsys):
    ran_to_its_end = []

    def slow_build(*_):
        for _ in range(200):
            background.stop_if_unwanted()
            time.sleep(0.05)
        ran_to_its_end.append(True)

    monkeypatch.setattr(background, "HEAD_START", 0)
    monkeypatch.setattr("ggml_bitstate.study.commands.inputs.trusted_build", slow_build)
    (tmp_path / "file").touch()
    assert main(["tg128", str(small.path), "--results", str(tmp_path / "file")]) == 2
    assert "records cannot be written" in capsys.readouterr().err and not ran_to_its_end
