"""owner/repo[:TYPE], against a stand-in for the hub on loopback."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from samples import write_small, write_split

from ggml_bitstate import BitStateError
from ggml_bitstate.models.hub import choose
from ggml_bitstate.reference.blocks import PTQ1_0


@pytest.fixture
def hub(tmp_path):
    files = {path.name.replace("model", "m-PQ2_0"): path.read_bytes() for path in write_split(tmp_path / "made")}
    files["m-PTQ1_0.gguf"] = write_small(tmp_path / "made" / "p.gguf", PTQ1_0).read_bytes()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.partition("?")[0]
            listing = [{"type": "file", "path": name, "size": len(data), "oid": "0"} for name, data in files.items()]
            body = json.dumps(listing).encode() if "/tree/" in path else files.get(path.rpartition("/")[2], b"{}")
            status, body = (200, body) if "/open/model" in path else (403, b"{}")
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("X-Repo-Commit", "a" * 40)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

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


def test_a_repository_gives_the_chosen_type_with_all_its_shards(bitstate, hub):
    default = bitstate.json("inspect", "open/model", env=hub)
    assert default["shards"] == 3 and "PQ2_0" in default["types"]
    assert "PTQ1_0" in bitstate.json("inspect", "open/model:ptq1_0", env=hub)["types"]
    assert bitstate.json("inspect", "open/model", env=hub | {"HF_HUB_OFFLINE": 1})["shards"] == 3
    assert "has no Q2_0 file" in bitstate.refuses("inspect", "open/model:Q2_0", env=hub)


def test_a_refusal_points_to_the_stand_ins(bitstate, hub):
    message = bitstate.refuses("tg128", "prism-ml/Ternary-Bonsai-2-2B-gguf", env=hub)
    assert "403" in message and "`demo`" in message and "shape:bonsai2-2b" in message


def test_choosing_among_similar_names():
    files = ["B-PQ2_0.gguf", "B-Q2_0.gguf", "B-Q2_0_g64.gguf", "B-TQ2_0.gguf", "mmproj-PQ2_0.gguf", "README.md"]
    assert choose("o/r", files, None) == ["B-PQ2_0.gguf"]
    assert choose("o/r", files, "Q2_0") == ["B-Q2_0_g64.gguf"]
    with pytest.raises(BitStateError, match="several"):
        choose("o/r", ["A-PQ2_0.gguf", "B-PQ2_0.gguf"], None)
