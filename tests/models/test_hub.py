"""owner/repo[:TYPE or :FILE][@REVISION], against a stand-in for the hub on loopback."""

import hashlib
import json
import os
import re
import resource
import socket
import subprocess
import sys
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import checkpoints
import pytest
from conftest import ROOT
from samples import make_legacy, write_small, write_split

from ggml_bitstate import BitStateError
from ggml_bitstate.base.catalogue import PQ2_0, PTQ1_0
from ggml_bitstate.kernels import native
from ggml_bitstate.models import cached_copies, shapes
from ggml_bitstate.models.header import TERNARY
from ggml_bitstate.models.hub import HubName, choose
from ggml_bitstate.models.published import PUBLISHED
from ggml_bitstate.models.resolve import hub_name, resolve
from ggml_bitstate.models.stand_ins import StandIn
from ggml_bitstate.models.writer import write_gguf

BONSAI = "prism-ml/Ternary-Bonsai-2-4B-gguf"
BONSAI_FILES = [f"Ternary-Bonsai-2-4B-{tag}.gguf" for tag in ("PQ2_0-MTP-Q8_0", "PQ2_0", "PTQ1_0", "Q2_0")]
COMMITS = {"main": "a" * 40, "v1": "b" * 40}


@pytest.fixture
def hub(tmp_path):
    """Yields the environment that points at it. Revision v1 holds a PTQ1_0 model under every name.

    The repository made/NAME serves the folder NAME.
    """
    files = {path.name.replace("model", "m-PQ2_0"): path.read_bytes() for path in write_split(tmp_path / "made")}
    files["m-PTQ1_0.gguf"] = write_small(tmp_path / "made" / "p.gguf", PTQ1_0).read_bytes()
    bonsai = dict.fromkeys(BONSAI_FILES, b"") | {BONSAI_FILES[1]: resolve("shape:bonsai2-tiny").path.read_bytes()}
    bonsai |= {"mmproj-BF16.gguf": b"large", "mmproj-Q8_0.gguf": b"small"}
    repositories = {"open/model": files, BONSAI: bonsai, "open/lonely": {"pytorch_model.bin": b""}}
    repositories |= {
        BONSAI.removesuffix("-gguf"): {"model.safetensors": b"", "config.json": b'{"architectures": ["Other"]}'}
    }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.partition("?")[0].removeprefix("/api/models")
            owner, name, verb, revision, file = [*path.strip("/").split("/", 4), "", "", ""][:5]
            commit, held = COMMITS.get(revision or "main", revision), repositories.get(f"{owner}/{name}", {})
            held = dict.fromkeys(held, files["m-PTQ1_0.gguf"]) if commit == COMMITS["v1"] else held
            if owner == "made":
                held = {path.name: path.read_bytes() for path in tmp_path.glob(f"{name}/*")}
            listing = [{"type": "file", "path": name, "size": len(data), "oid": "0"} for name, data in held.items()]
            facts = {"id": name, "sha": commit, "siblings": [{"rfilename": name} for name in held]}
            if self.command == "POST":
                asked = self.rfile.read(int(self.headers["Content-Length"])).decode()
                listing = [entry for entry in listing if entry["path"] in asked]
            described = listing if verb in ("tree", "paths-info") else facts
            body = held.get(file, b"") if verb == "resolve" else json.dumps(described).encode()
            status = 403 if not held else 200 if commit in COMMITS.values() else 404
            body = body if status == 200 else b"{}"
            if status == 200 and (wanted := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")):
                status, body = 206, body[int(wanted[1]) : int(wanted[2]) + 1]
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("X-Repo-Commit", commit)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        do_HEAD = do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": tmp_path / "hf",
            "HF_HUB_CACHE": tmp_path / "hf",
        }
        server.shutdown()


def test_the_front_door_times_the_published_4b_repository(built, hub, tmp_path):
    command = [sys.executable, ROOT / "harness/tg128.py", BONSAI, "-n", "2", "-r", "1", "-o", "json"]
    env = os.environ | {name: str(value) for name, value in hub.items()}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    row = json.loads(done.stdout)[1]
    assert (row["model"], row["kernel"], row["kernel_share"]) == (BONSAI_FILES[1], "bitstate", 1)
    assert row["isa"] == native.best_isa()


def test_the_file_with_an_mtp_layer_is_the_default_if_it_fits_and_nothing_else_is_here(bitstate, hub, tmp_path):
    plain, with_mtp = "m-PQ2_0.gguf", "m-PQ2_0-MTP-Q8_0.gguf"
    for repository in ("fresh", "used", "huge"):
        (tmp_path / repository).mkdir()
        (tmp_path / repository / plain).symlink_to(resolve("shape:bonsai2-tiny").path)
        (tmp_path / repository / with_mtp).symlink_to(resolve("shape:bonsai2-tiny+mtp").path)
    assert f"for the plain file, write made/fresh:{plain}" in bitstate.ok("inspect", "made/fresh", env=hub).stderr
    for offline in (0, 1):
        assert bitstate.json("inspect", "made/fresh", env=hub | {"HF_HUB_OFFLINE": offline})["name"] == with_mtp
    assert [bitstate.json("inspect", name, env=hub)["name"] for name in ("made/used:PQ2_0", "made/used")] == [plain] * 2

    architecture, keys, tensors = shapes.with_mtp_layer(shapes.contents(shapes.SHAPES["bonsai2-tiny"], PQ2_0, None))
    (tmp_path / "huge" / with_mtp).unlink()
    write_gguf(tmp_path / "huge" / with_mtp, architecture, keys | {"qwen35.attention.key_length": 1 << 30}, tensors)
    assert bitstate.json("inspect", "made/huge", env=hub)["name"] == plain


def test_a_file_and_a_revision_can_be_named(bitstate, hub):
    assert bitstate.json("inspect", "open/model:m-PQ2_0-00002-of-00003.gguf", env=hub)["shards"] == 3
    for name in (f"{BONSAI}@v1", f"{BONSAI}:PQ2_0@v1", f"{BONSAI}@{COMMITS['v1']}:{BONSAI_FILES[1]}"):
        for offline in (0, 1):
            assert "PTQ1_0" in bitstate.json("inspect", name, env=hub | {"HF_HUB_OFFLINE": offline})["types"]
    assert "could not get" in bitstate.refuses("inspect", BONSAI, env=hub | {"HF_HUB_OFFLINE": 1})
    assert "@v2 from Hugging Face (HTTP 404)" in bitstate.refuses("inspect", f"{BONSAI}@v2", env=hub)
    assert "has no file x.gguf" in bitstate.refuses("inspect", f"{BONSAI}:x.gguf", env=hub)
    assert "unknown type 'F16'" in bitstate.refuses("inspect", f"{BONSAI}:F16", env=hub)


def test_one_file_of_a_listed_repository_is_found_offline(bitstate, hub):
    """Newer clients cache the listing, and then refuse a snapshot that lacks any file in it."""
    script = f"import huggingface_hub as h; h.snapshot_download({BONSAI!r}, allow_patterns={BONSAI_FILES[1]!r})"
    bitstate.ok("inspect", BONSAI, env=hub)
    subprocess.run([sys.executable, "-c", script], env=os.environ | {k: str(v) for k, v in hub.items()}, check=True)
    assert bitstate.json("inspect", BONSAI, env=hub | {"HF_HUB_OFFLINE": 1})["name"] == BONSAI_FILES[1]


def test_a_tools_own_hub_flags_go_through_the_same_download(built, bitstate, hub):
    for named in (["-hf", BONSAI], ["--hf-repo", "open/model", "-hff", "m-PTQ1_0.gguf"]):
        assert "ran 100.0%" in bitstate.ok("run", "--", "llama-bench", *named, "-p", 0, "-n", 1, env=hub).stderr


def test_a_repository_gives_the_chosen_type_with_all_its_shards(bitstate, hub):
    default = bitstate.json("inspect", "open/model", env=hub)
    assert default["shards"] == 3 and "PQ2_0" in default["types"]
    assert "PTQ1_0" in bitstate.json("inspect", "open/model:ptq1_0", env=hub)["types"]
    assert bitstate.json("inspect", "open/model", env=hub | {"HF_HUB_OFFLINE": 1})["shards"] == 3
    assert "has no Q2_0 file" in bitstate.refuses("inspect", "open/model:Q2_0", env=hub)


def test_a_downloaded_model_is_not_kept_waiting_by_a_dead_network(bitstate, hub):
    bitstate.ok("inspect", BONSAI, env=hub)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        dead = hub | {"HF_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        assert "downloaded before" in bitstate.ok("inspect", BONSAI, env=dead, timeout=120).stderr
    said = bitstate.ok("inspect", BONSAI, env=dead).stderr
    assert "downloaded before" in said and "Retrying" not in said


def test_a_checkpoint_that_is_not_read_is_pointed_to_its_ggufs(bitstate, hub):
    assert f"Its GGUFs are in {BONSAI}." in bitstate.refuses("inspect", BONSAI.removesuffix("-gguf"), env=hub)
    assert "no config.json with safetensors" in bitstate.refuses("inspect", "open/lonely", env=hub)


def test_a_checkpoint_is_converted_and_then_found_offline(bitstate, hub, tmp_path):
    checkpoints.write(tmp_path / "mine", shards=2)
    for offline in (0, 1):
        env = hub | {"HF_HUB_OFFLINE": offline, "BITSTATE_CACHE": tmp_path / "cache"}
        assert "14 PQ2_0" in bitstate.json("inspect", "made/mine", env=env)["types"]
    assert "is a checkpoint" in bitstate.refuses("inspect", "made/mine:TQ2_0", env=hub)


def test_what_cannot_run_is_refused_before_its_weights_are_downloaded(bitstate, hub, tmp_path):
    checkpoints.write(tmp_path / "floats", form="noise")
    write_small(
        tmp_path / "norms" / "m-PQ2_0.gguf", edit=lambda t: replace(t, name=t.name.replace("_norm.", "_norm_in."))
    )
    write_small(tmp_path / "short" / "m-PQ2_0.gguf", edit=lambda t: replace(t, type_id=0) if t.type_id else t)
    for name, message in (("floats", "is not ternary"), ("norms", "no graph for that"), ("short", "is truncated")):
        assert message in bitstate.refuses("tg128", f"made/{name}", env=hub)
    assert not [*(tmp_path / "hf").rglob("*.gguf"), *(tmp_path / "hf").rglob("*.safetensors")]


def test_hf_brings_the_projector_unless_it_is_declined(built, hub):
    script = """
import sys
from ggml_bitstate.base import programs
from ggml_bitstate.run.tools import flags as flag, invocation, model_flags
for flags in ([], ["--no-mmproj"], ["-mm", "own.gguf"]):
    call = invocation.Invocation("llama-server", ["-hf", sys.argv[1], *flags])
    model_flags.download_hub_models(call, programs.PROGRAMS[call.tool])
    print(*(path.rpartition("/")[2] for path in call.values(flag.PROJECTOR)))
"""
    for offline in (0, 1):
        env = os.environ | {name: str(value) for name, value in (hub | {"HF_HUB_OFFLINE": offline}).items()}
        done = subprocess.run([sys.executable, "-c", script, BONSAI], env=env, capture_output=True, text=True)
        assert done.stdout.splitlines() == ["mmproj-Q8_0.gguf", "", "own.gguf"], done.stderr


def test_a_refusal_points_to_the_stand_ins(bitstate, hub):
    message = bitstate.refuses("tg128", "prism-ml/Ternary-Bonsai-2-2B-gguf", env=hub)
    assert "403" in message and "ask for access at" in message and "`demo`" in message and "shape:bonsai2-2b" in message


def test_choosing_among_similar_names():
    files = ["B-PQ2_0.gguf", "B-Q2_0.gguf", "B-Q2_0_g64.gguf", "B-TQ2_0.gguf", "mmproj-PQ2_0.gguf", "README.md"]
    assert choose("o/r", files, None) == ["B-PQ2_0.gguf"]
    assert choose("o/r", files, "Q2_0") == ["B-Q2_0_g64.gguf"]
    with pytest.raises(BitStateError, match="several"):
        choose("o/r", ["A-PQ2_0.gguf", "B-PQ2_0.gguf"], None)


@pytest.mark.parametrize(
    ("files", "wanted", "chosen"),
    [
        (BONSAI_FILES, None, 1),
        (BONSAI_FILES, "pq2_0", 1),
        (BONSAI_FILES, "PQ2_0-MTP-Q8_0", 0),
        (BONSAI_FILES, "PTQ1_0", 2),
        (BONSAI_FILES, "Q2_0", 3),
        (["B-8B-F16.gguf", "B-8B-Q2_0.gguf", "B-8B-Q2_g64.gguf"], None, 2),
        (["B-8B-Q2_0.gguf", "B-8B-Q2_0_g64.gguf"], "Q2_0_g64", 1),
        (["B-8B-Q2_g64.gguf"], "Q2_0", 0),
        (["Bonsai-8B-F16.gguf", "Bonsai-8B-Q1_0.gguf"], None, 1),
        (["B-PTQ1_0.gguf", "B-TQ1_0.gguf", "B-Q1_0.gguf"], "q1_0", 2),
        (["mtp/B-PQ2_0.gguf", "B-PQ2_0.gguf"], None, 1),
    ],
)
def test_every_published_tag(files, wanted, chosen):
    assert choose("o/r", files, wanted) == [files[chosen]]


def test_the_bitnet_repository_needs_no_type():
    assert choose("o/r", ["ggml-model-i2_s.gguf"], None) == ["ggml-model-i2_s.gguf"]


def test_what_is_pulled_is_listed_by_a_name_that_works_offline(bitstate, hub, tmp_path):
    env = hub | {"BITSTATE_CACHE": tmp_path / "cache", "BITSTATE_SOURCE": "", "CC": "no-compiler-is-needed"}
    assert "no model is ready" in bitstate.ok("list", env=env).stderr
    checkpoints.write(tmp_path / "ternary")
    asked = ["open/model", f"{BONSAI}@v1", "made/ternary", "shape:qwen3-tiny:Q2_0"]
    paths = {bitstate.ok("pull", name, env=env).stdout.strip() for name in asked}
    rows = bitstate.json("list", env=env | {"HF_HUB_OFFLINE": 1})
    names = ["open/model:m-PQ2_0-00001-of-00003.gguf", f"{BONSAI}:{BONSAI_FILES[1]}@v1", *asked[2:]]
    assert [row["name"] for row in rows] == names and {row["path"] for row in rows} == paths
    assert rows[0]["bytes"] == sum(path.stat().st_size for path in tmp_path.glob("made/model-*.gguf"))
    with_kernels = {"HF_HUB_OFFLINE": 1, "CC": os.environ.get("CC", "")}
    for row in rows:
        assert row["type"] in bitstate.json("inspect", row["name"], env=env | with_kernels)["types"]
    next(tmp_path.glob("hf/*/snapshots/*/*00003-of-00003.gguf")).unlink()
    assert [row["name"] for row in bitstate.json("list", env=env)] == names[1:]


@pytest.mark.linux
def test_a_size_that_a_config_claims_is_checked_before_memory_is_spent(bitstate, hub, tmp_path):
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))

    checkpoints.write(tmp_path / "huge", vocab_size=2**31 - 1)
    assert "asks for (2147483647, 256)" in bitstate.refuses("pull", "made/huge", env=hub, preexec_fn=limit_memory)


def test_every_listed_name_leads_back_to_the_same_file(bitstate, hub, tmp_path):
    env = hub | {"BITSTATE_CACHE": tmp_path / "cache", "BITSTATE_SOURCE": ""}
    original, tuned = checkpoints.write(tmp_path / "ternary"), checkpoints.write(tmp_path / "tuned", form="signs")
    (tuned / "config.json").unlink()
    (tuned / "config.json").symlink_to(original / "config.json")
    paths = {bitstate.ok("pull", name, env=env).stdout.strip() for name in ("made/ternary@v1", tuned)}
    rows = bitstate.json("list", env=env)
    assert {row["name"] for row in rows} == {"made/ternary@v1", str(tuned)} and {row["path"] for row in rows} == paths
    assert all(bitstate.ok("pull", row["name"], env=env).stdout.strip() == row["path"] for row in rows)


def test_pull_makes_the_copy_that_a_run_would_make(bitstate, built, tmp_path):
    assert built.formats == TERNARY
    model = make_legacy(write_small(tmp_path / "old.gguf"))
    pulled = bitstate.ok("pull", model).stdout.strip()
    assert pulled != str(model) and pulled == str(cached_copies.loadable(resolve(str(model)), built.formats).path)


def test_a_short_name_is_downloaded_and_listed_and_a_path_wins_over_it(bitstate, hub, tmp_path):
    hub |= {"BITSTATE_CACHE": tmp_path / "cache"}
    assert bitstate.ok("pull", "Bonsai2-4B", env=hub).stdout.strip().endswith(BONSAI_FILES[1])
    assert [model["name"] for model in bitstate.json("list", env=hub)] == ["bonsai2-4b"]
    write_small(tmp_path / "bonsai2-4b")
    assert bitstate.ok("pull", "bonsai2-4b", env=hub).stdout.strip().endswith("bonsai2-4b")
    assert [model["name"] for model in bitstate.json("list", env=hub)] == [f"{BONSAI}:{BONSAI_FILES[1]}"]


def test_a_short_name_takes_a_type_and_a_revision():
    assert hub_name("bonsai2-4b:PTQ1_0@v1") == HubName(BONSAI, "PTQ1_0", "v1")
    maple = PUBLISHED["maple"]
    assert hub_name("maple@v1") == HubName(maple.repository, maple.file, "v1")
    assert hub_name("maple:other.gguf").wanted == "other.gguf"


@pytest.mark.parametrize("words", [("list",), ("chat",), ("pull",), ("chat", "bonsai", "-p", "Hi"), ("pull", "llama3")])
def test_a_newcomer_is_shown_the_names_and_their_sizes(bitstate, hub, tmp_path, words):
    said = bitstate(*words, env=hub | {"BITSTATE_CACHE": tmp_path / "cache"}).stderr
    assert re.search(r"bonsai2-2b +517.0 MB", said) and all(f"  {name} " in said for name in PUBLISHED)


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_name_has_the_type_and_the_size_of_its_shape(name):
    stand_in = StandIn.parse(f"shape:{name.replace('2.5', '2')}")
    size = sum(tensor.size for tensor in stand_in._contents()[2])
    assert (stand_in.format.name, size) == (PUBLISHED[name].type, pytest.approx(PUBLISHED[name].bytes, rel=0.04))
