"""Runs the programs that people run, for the tests."""

import contextlib
import os
import socket
import subprocess
import sys
import time

import openai

FRANCE = "What is the capital of France?"
SHORT = ("-n", 12, "--temp", 0, "-c", 256)
CHATML = ("--chat-template", "chatml")
HI = [{"role": "user", "content": "Hi"}]


def python(script, *arguments):
    done = subprocess.run([sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def strings(variables):
    return {name: str(value) for name, value in variables.items()}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextlib.contextmanager
def serving(bitstate, *arguments, log=subprocess.DEVNULL, env=None):
    port = free_port()
    line, environment = bitstate.line("serve", *arguments, "--port", port), os.environ | strings(env or {})
    with subprocess.Popen(line, stderr=log, cwd=bitstate.folder, env=environment) as server:
        connection = openai.DefaultHttpxClient(trust_env=False)
        client = openai.OpenAI(
            base_url=f"http://127.0.0.1:{port}/v1", api_key="-", max_retries=0, http_client=connection
        )
        try:
            while server.poll() is None:
                with contextlib.suppress(openai.APIError):
                    client.get(f"http://127.0.0.1:{port}/health", cast_to=object)
                    break
                time.sleep(0.2)
            yield server, client
        finally:
            client.close()
            server.terminate()


def post(client, path, **body):
    """To one of llama-server's own endpoints."""
    return client.post(str(client.base_url.join(path)), body=body, cast_to=object)


def template(build, name):
    """The flags for one of the chat templates in llama.cpp's tree."""
    return "--chat-template-file", build.home / f"llama.cpp/models/templates/{name}.jinja"
