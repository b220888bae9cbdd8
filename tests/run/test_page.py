"""The page at the server's address."""

import contextlib
import os
import shutil
import time

import openai
import psutil
import pytest
from programs import FRANCE, serving

from ggml_bitstate.build import page

NPM = """#!/bin/sh
if [ $1 = ci ]; then
    mkdir -p node_modules/lib && echo 'The terms of lib' > node_modules/lib/LICENSE.md
    echo 'some code' > node_modules/lib/license.js
    until [ -e {go} ]; do sleep 0.1; done
    exit $(cat {go})
fi
mkdir -p dist/_app && echo 'The whole page' > dist/index.html && echo 'Its script' > dist/_app/a.js
"""


@pytest.fixture
def node(programs, tmp_path):
    """Gives the environment of a machine with that version, whose npm ends with the status written to `go`."""
    made = page._folder(programs)
    kept = made.rename(made.with_name("page-kept")) if made.exists() else None

    def of_version(version):
        for name, script in {"node": f"#!/bin/sh\necho {version}", "npm": NPM.format(go=tmp_path / "go")}.items():
            (tmp_path / name).write_text(script)
            (tmp_path / name).chmod(0o755)
        return {"PATH": f"{tmp_path}:{os.environ['PATH']}", "LLAMA_ARG_UI": 1}

    yield of_version
    shutil.rmtree(made, ignore_errors=True)
    if kept:
        kept.rename(made)


def get(client, path):
    """With no key."""
    with openai.DefaultHttpxClient(trust_env=False) as plain:
        return plain.get(str(client.base_url.join(path)))


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


def test_without_a_recent_node_a_small_page_lists_the_endpoints(bitstate, small, node):
    with serving(bitstate, small.path, env=node("v22.16.0")) as (server, client):
        assert all(part in get(client, "/").text for part in ("/v1/chat/completions", "/v1/messages", "22.17"))
        assert not psutil.Process(server.pid).children()


def test_the_page_is_made_while_the_server_answers_and_needs_no_key(bitstate, small, node, tmp_path):
    with serving(bitstate, small.path, "--api-key", "-", env=node("v22.17.0")) as (_, client):
        assert "not built yet" in get(client, "/").text and client.models.list().data
        (tmp_path / "go").write_text("0")
        wait_for(lambda: get(client, "/licences.txt").is_success)
        assert [get(client, path).text for path in ("/", "/_app/a.js")] == ["The whole page\n", "Its script\n"]
        licences = get(client, "/licences.txt").text
        assert "lib\n\nThe terms of lib" in licences and "Open Font License" in licences and "some code" not in licences
        assert [get(client, path).status_code for path in ("/props", "/_app/%2e%2e/%2e%2e/build.log")] == [401, 401]
    with serving(bitstate, small.path, env=node("v20.0.0")) as (_, client):
        assert get(client, "/").text == "The whole page\n"


def test_a_users_own_page_stays_behind_the_key(bitstate, small, node, tmp_path):
    with serving(bitstate, small.path, "--api-key", "-", "--path", tmp_path, env=node("v24.0.0")) as (_, client):
        assert get(client, "/npm").status_code == 401


def test_making_the_page_ends_with_the_server_and_its_failure_is_a_warning(bitstate, programs, small, node, tmp_path):
    with serving(bitstate, small.path, env=node("v24.0.0")) as (server, _):
        wait_for(lambda: len(psutil.Process(server.pid).children(recursive=True)) > 1)
        (maker,) = psutil.Process(server.pid).children()
        makers = [maker, *maker.children()]
        assert maker.nice() == 19

    def runs(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    wait_for(lambda: not any(map(runs, makers)))
    assert not (page._folder(programs) / "work").exists()
    (tmp_path / "go").write_text("1")
    with (
        (tmp_path / "log").open("w") as log,
        serving(bitstate, small.path, env=node("v24.0.0"), log=log) as (_, client),
    ):
        wait_for(lambda: "goes on without its chat page" in (tmp_path / "log").read_text())
        assert "not built yet" in get(client, "/").text


@pytest.mark.browser
@pytest.mark.parametrize("flags", [("demo",), ("--models-dir", ".")], ids=["one model", "a router"])
def test_a_conversation_in_a_browser(bitstate, programs, flags):
    from playwright.sync_api import expect, sync_playwright

    page.whole_page(programs)
    (bitstate.folder / "demo.gguf").symlink_to(bitstate.ok("pull", "demo").stdout.strip())
    with (
        serving(bitstate, *flags, "--temp", 0, "-n", 20, env={"LLAMA_ARG_UI": 1}) as (_, client),
        sync_playwright() as driver,
    ):
        tab = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        tab.goto(str(client.base_url.join("/")))
        for question, answer in ((FRANCE, "Paris"), ("And of Japan?", "Tokyo")):
            tab.get_by_role("textbox").last.fill(question)
            tab.get_by_role("button", name="Send").click()
            expect(tab.get_by_text(answer).first).to_be_visible(timeout=60_000)
        tab.screenshot(path=bitstate.folder / "page.png")
