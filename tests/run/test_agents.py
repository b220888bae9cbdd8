"""Tools, and what else coding agents ask of a server, through each of its APIs."""

import itertools
import json
import re

import anthropic
import openai
import pytest
from conftest import Command
from programs import CHATML, HI, post, serving, template

# Bonsai 2 9B's template has the length of Qwen3.5's, and the 27B's allows only these efforts.
EFFORTS = """{%- if reasoning_effort is defined %}
{%- if reasoning_effort not in ("low", "medium", "xhigh") %}{{ raise_exception("No such effort.") }}{% endif %}
{{- "Effort: " ~ reasoning_effort }}{% endif %}
"""
SCHEMA = {"type": "object", "properties": {"open": {"type": "boolean"}}, "required": ["open"]}
NAMES = ("read_file", "run_tests")
LONG_RULES = "Work carefully. " * 60


@pytest.fixture(scope="module")
def strict(programs, tiny, tmp_path_factory):
    """A recurrent model, which can go back only to a checkpoint. Its random weights would never call a tool unasked."""
    folder = tmp_path_factory.mktemp("strict")
    (folder / "t.jinja").write_text(EFFORTS + template(programs, "Qwen3.5-4B")[1].read_text())
    flags = ("--chat-template-file", "t.jinja", "-c", 8192, "--seed", 1, "--spec-type", "none")
    with serving(Command(folder), tiny.path, *flags) as (_, client):
        yield client


def prompt_for(client, *turns, **more):
    messages = [{"role": role, "content": text} for role, text in turns]
    return post(client, "/apply-template", messages=messages, **more)["prompt"]


@pytest.mark.parametrize("role", ["system", "developer"])
def test_a_later_system_turn_reaches_the_model_and_changes_nothing_before_it(strict, role):
    turns = [("system", "A1"), (role, "B2"), ("user", "C3"), (role, "D4"), ("assistant", "E5"), (role, "F6")]
    turns += [("user", "G7"), (role, [{"type": "text", "text": "H8"}])]
    whole = prompt_for(strict, *turns)
    assert re.findall(r"system|user|assistant|[A-H]\d", whole) == [
        *("system", "A1", "B2", "user", "C3", "D4", "assistant", "E5", "user", "F6", "G7", "H8", "assistant")
    ]
    assert whole.startswith(prompt_for(strict, *turns[:4]).removesuffix("<think>\n"))


@pytest.mark.parametrize("name", ["Qwen-Qwen2.5-7B-Instruct", "dropping"])
def test_a_template_keeps_later_system_turns_only_if_it_shows_them(bitstate, programs, small, name):
    dropping = "{% for m in messages %}{% if m.role != 'system' or loop.first %}{{ m.content }}{% endif %}{% endfor %}"
    flags = ("--chat-template", dropping) if name == "dropping" else template(programs, name)
    with serving(bitstate, small.path, *flags) as (_, client):
        prompt = prompt_for(client, ("user", "Hi"), ("system", "Be brief."))
    assert ("Hi\n\nBe brief." if name == "dropping" else "system\nBe brief.") in prompt


@pytest.mark.parametrize(
    ("asked", "used"), [("minimal", "low"), ("medium", "medium"), ("high", "xhigh"), ("max", "xhigh")]
)
def test_an_effort_becomes_one_that_the_template_has(strict, asked, used):
    for way in ({"reasoning_effort": asked}, {"chat_template_kwargs": {"reasoning_effort": asked}}):
        assert prompt_for(strict, ("user", "Hi"), **way).startswith(f"Effort: {used}<")


def test_a_templates_refusal_is_a_bad_request_in_its_own_words(strict):
    with pytest.raises(openai.BadRequestError, match=r"refuses this request: No such effort\."):
        prompt_for(strict, ("user", "Hi"), reasoning_effort="heroic")
    with pytest.raises(openai.BadRequestError, match="No user query"):
        strict.responses.create(model="m", input=[{"role": "developer", "content": "Hi"}], stream=True)


def by_chat(client):
    """Like the two below, it yields each turn's tool, arguments, tokens of prompt, and tokens found in the cache."""
    tools = [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in NAMES]
    turns = [{"role": "system", "content": LONG_RULES}, {"role": "user", "content": "Mend it by chat."}]
    for name in itertools.cycle(NAMES):
        reply = client.chat.completions.create(
            model="m", messages=turns, tools=tools, tool_choice="required", reasoning_effort="high", max_tokens=300,
            parallel_tool_calls=False,
        )  # fmt: skip
        (call,), used = reply.choices[0].message.tool_calls, reply.usage
        arguments = json.loads(call.function.arguments)
        yield call.function.name, arguments, used.prompt_tokens, used.prompt_tokens_details.cached_tokens
        turns += [reply.choices[0].message, {"role": "tool", "tool_call_id": call.id, "content": f"{name} is done"}]
        turns += [{"role": "developer", "content": "Go on."}]


def by_responses(client):
    tools = [{"type": "function", "name": name, "parameters": SCHEMA} for name in NAMES]
    turns = [{"role": "developer", "content": "Ask first."}, {"role": "user", "content": "Hi"}]
    turns += [{"role": "assistant", "content": "Hello."}, {"role": "user", "content": "Mend it by responses."}]
    while True:
        reply = client.responses.create(
            model="m", instructions=LONG_RULES, input=turns, tools=tools, reasoning={"effort": "high"},
            tool_choice={"type": "function", "name": NAMES[1]}, max_output_tokens=300, parallel_tool_calls=False,
        )  # fmt: skip
        call, used = reply.output[-1], reply.usage
        assert call.name == NAMES[1]
        yield call.name, json.loads(call.arguments), used.input_tokens, used.input_tokens_details.cached_tokens
        turns += [*reply.output, {"type": "function_call_output", "call_id": call.call_id, "output": "It is done."}]
        turns += [{"role": "developer", "content": "Go on."}]


def by_anthropic(client):
    connection = anthropic.DefaultHttpxClient(trust_env=False)
    tools = [{"name": name, "input_schema": SCHEMA} for name in NAMES]
    turns = [{"role": "user", "content": "Mend it by messages."}]
    with anthropic.Anthropic(base_url=str(client.base_url.join("/")), api_key="-", http_client=connection) as own:
        while True:
            with own.messages.stream(
                model="m", system=LONG_RULES, messages=turns, tools=tools, max_tokens=300,
                tool_choice={"type": "tool", "name": NAMES[0], "disable_parallel_tool_use": True},
                output_config={"effort": "high"},
            ) as stream:  # fmt: skip
                reply = stream.get_final_message()
            call, cached = reply.content[-1], reply.usage.cache_read_input_tokens
            assert (reply.stop_reason, call.name) == ("tool_use", NAMES[0])
            yield call.name, call.input, reply.usage.input_tokens + cached, cached
            result = {"type": "tool_result", "tool_use_id": call.id, "content": "It is done."}
            turns += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": [result]}]
            turns += [{"role": "system", "content": "Go on."}]


@pytest.mark.parametrize("api", [by_chat, by_responses, by_anthropic])
def test_a_tool_loop_calls_its_tools_and_reads_only_what_is_new(strict, api):
    turns = list(itertools.islice(api(strict), 4))
    assert all(name in NAMES and isinstance(arguments["open"], bool) for name, arguments, _, _ in turns)
    for (*_, before, _), (*_, now, cached) in itertools.pairwise(turns):
        assert before - 8 <= cached < now, turns  # the last checkpoint lies a few tokens before a prompt's end


def test_a_tools_result_comes_before_the_text_beside_it(strict):
    call = {"type": "tool_use", "id": "1", "name": "read_file", "input": {}}
    after = [{"type": "tool_result", "tool_use_id": "1", "content": "RESULT"}, {"type": "text", "text": "TEXT"}]
    turns = [*HI, {"role": "assistant", "content": [call]}, {"role": "user", "content": after}]
    asked = {"max_tokens": 1, "thinking": {"type": "disabled"}}
    used = post(strict, "/v1/messages", messages=turns, **asked)["usage"]
    chat_call = {"id": "1", "type": "function", "function": {"name": "read_file", "arguments": "{}"}}
    turns = [*HI, {"role": "assistant", "tool_calls": [chat_call]}, {"role": "tool", "content": "RESULT"}]
    turns += [{"role": "user", "content": "TEXT"}]
    same = post(strict, "/v1/chat/completions", messages=turns, max_tokens=1, reasoning_effort="none")["usage"]
    assert same["prompt_tokens"] == used["input_tokens"] + used["cache_read_input_tokens"]
    assert same["prompt_tokens_details"]["cached_tokens"] >= same["prompt_tokens"] - 8


def tool(name):
    return {"type": "function", "function": {"name": name, "parameters": {"type": "object", "properties": {}}}}


def grammar_for(client, choice):
    """That which binds the answer from its first token, if there is one."""
    asked = {"messages": HI, "max_tokens": 1, "tools": [tool("get_time"), tool("get_weather")], "verbose": True}
    used = post(client, "/v1/chat/completions", **asked, tool_choice=choice)["__verbose"]["generation_settings"]
    return "" if used["grammar_lazy"] else used["grammar"]


def test_a_required_tool_needs_a_template_that_has_tools(bitstate, programs, small):
    with (bitstate.folder / "log").open("w") as log, serving(bitstate, small.path, *CHATML, log=log) as (_, client):
        assert not grammar_for(client, "auto") and not grammar_for(client, "auto")
        for choice in ("required", tool("get_time")):
            with pytest.raises(openai.BadRequestError, match="template has no tools"):
                grammar_for(client, choice)
    said = (bitstate.folder / "log").read_text().splitlines()
    assert sum("has no tools" in line and "400" not in line for line in said) == 1


def test_a_tool_that_is_named_is_required(bitstate, programs, small):
    with serving(bitstate, small.path, *template(programs, "Qwen-Qwen2.5-7B-Instruct")) as (_, client):
        choices = ("auto", "required", tool("get_weather"))
        allowed = [set(re.findall(r"get_\w+", grammar_for(client, choice))) for choice in choices]
        assert allowed == [set(), {"get_time", "get_weather"}, {"get_weather"}]
        with pytest.raises(openai.BadRequestError, match="'other', which is none of the tools"):
            grammar_for(client, tool("other"))


def test_allowed_tools_are_the_only_ones_in_the_form_of_either_api(bitstate, programs, small):
    with serving(bitstate, small.path, *template(programs, "Qwen-Qwen2.5-7B-Instruct")) as (_, client):
        for mode, required in (("auto", set()), ("required", {"get_time"})):
            chat = {"allowed_tools": {"mode": mode, "tools": [tool("get_time")]}}
            responses = {"mode": mode, "tools": [{"type": "function", "name": "get_time"}]}
            for choice in ({"type": "allowed_tools", **form} for form in (chat, responses)):
                assert set(re.findall(r"get_\w+", grammar_for(client, choice))) == required
                asked = {"messages": HI, "tools": [tool("get_time"), tool("get_weather")], "tool_choice": choice}
                assert set(re.findall(r"get_\w+", post(client, "/apply-template", **asked)["prompt"])) == {"get_time"}


@pytest.mark.parametrize("name", ["Qwen-Qwen2.5-7B-Instruct", "Qwen-Qwen3-0.6B", "Qwen3-Coder", "GLM-4.6"])
def test_a_required_tool_is_called_in_other_templates_too(bitstate, programs, small, name):
    with serving(bitstate, small.path, *template(programs, name), "--seed", 1) as (_, client):
        asked = {"tools": [tool("get_time")], "tool_choice": "required", "parallel_tool_calls": False}
        reply = client.chat.completions.create(model="m", messages=HI, max_tokens=400, **asked)
    assert [call.function.name for call in reply.choices[0].message.tool_calls] == ["get_time"]
