"""Clients that hold conversations with a llama-server on this machine, timed by their own clocks."""

import contextlib
import http.client
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise

import msgspec
import numpy as np

from ...run.tools.chat_serve import LOOPBACK
from ..records.kinds.serve_bench import ServeSettings
from . import prompts

NEW_TOKENS = 64  # that each later turn adds to the prompt
_WARM_UP_TOKENS = 8


class _Timings(msgspec.Struct):
    prompt_n: int
    predicted_n: int
    draft_n: int = 0
    draft_n_accepted: int = 0


class _Templated(msgspec.Struct):
    prompt: str


class _Event(msgspec.Struct):
    content: str = ""
    stop: bool = False
    timings: _Timings | None = None
    error: object = None


@dataclass(frozen=True)
class Answer:
    """Times are in nanoseconds. A server holds back part of a character, so a piece may have several tokens."""

    asked: int
    pieces: list[int]  # when each arrived
    prompt_tokens_read: int  # and not found in the server's cache
    tokens: int
    drafted: int = 0
    accepted: int = 0
    loops: bool = False  # only real text is judged


@dataclass(frozen=True)
class Timed:
    """The answers of one run, by turn and by client."""

    turns: list[list[Answer]]

    @property
    def counted(self) -> list[list[Answer]]:
        return [turn for turn in self.turns if not any(answer.loops for answer in turn)]

    def first_token_ns(self, turns: slice) -> int | None:
        waits = [answer.pieces[0] - answer.asked for turn in self.turns[turns] for answer in turn]
        return round(float(np.mean(waits))) if waits else None

    @property
    def token_ns(self) -> int:
        """For all clients together, from when the last of a turn has its first token, so that no prompt counts."""
        tokens = spent = 0.0
        for turn in self.counted:
            start = max(answer.pieces[0] for answer in turn)
            spent += max(answer.pieces[-1] for answer in turn) - start
            for answer in turn:
                tokens += (answer.tokens - 1) * float(np.mean(np.array(answer.pieces[1:]) > start))
        return round(spent / tokens)

    @property
    def whole_ns(self) -> int:
        return max(answer.pieces[-1] for answer in self.turns[-1]) - min(answer.asked for answer in self.turns[0])

    @property
    def gaps_ns(self) -> list[int]:
        return [late - early for turn in self.turns for answer in turn for early, late in pairwise(answer.pieces)]


class Conversations:
    """A client for run_program. Afterwards it has either `timed` or a `problem`.

    Every server gets the same random tokens. So a later prompt adds to the one before, and leaves out the answer, as
    chat templates leave out reasoning. The clients start each turn together. Real requests each stand alone,
    and the clients take them in rotation.
    """

    def __init__(self, load: ServeSettings, vocabulary: int, banned: Sequence[int] = ()) -> None:
        self._load, self._sampling = load, {"seed": 1, "logit_bias": [[token, False] for token in banned]}
        tokens = np.random.default_rng(0).integers(0, vocabulary, (1 + load.clients, load.tokens))
        self._warm_up, self._prompts = tokens[0].tolist(), list[list[int]](tokens[1:].tolist())
        with socket.create_server((LOOPBACK, 0)) as free:
            self._port = free.getsockname()[1]
        self.timed: Timed | None = None
        self.problem = "ended before it answered"

    @property
    def address(self) -> list[str]:
        """The arguments that tell the server where to listen."""
        return ["--host", LOOPBACK, "--port", str(self._port)]

    @contextlib.contextmanager
    def _request(self, path: str, body: object = None) -> Iterator[http.client.HTTPResponse]:
        with contextlib.closing(http.client.HTTPConnection(LOOPBACK, self._port)) as connection:
            data = None if body is None else msgspec.json.encode(body)
            connection.request("POST" if data else "GET", path, data, {"Content-Type": "application/json"})
            if (response := connection.getresponse()).status != http.HTTPStatus.OK:
                raise ValueError(f"status {response.status}, {response.read(300).decode(errors='replace')}")
            yield response

    def _is_ready(self) -> bool:
        with contextlib.suppress(OSError, ValueError, http.client.HTTPException), self._request("/health"):
            return True
        return False

    def _ask(self, prompt: list[int] | str, tokens: int) -> Answer:
        """Raises ValueError unless the answer has that many tokens. One to real text is greedy, and may end sooner."""
        is_text = isinstance(prompt, str)
        body = {"prompt": prompt, "n_predict": tokens, "stream": True, "cache_prompt": True}
        body |= {"temperature": 0} if is_text else {"ignore_eos": True}
        asked, pieces, text = time.perf_counter_ns(), [], ""
        with self._request("/completion", body | self._sampling) as response:
            for line in (line for line in response if line.startswith((b"data:", b"error:"))):
                arrived, (kind, _, data) = time.perf_counter_ns(), line.partition(b":")
                event = msgspec.json.decode(data, type=_Event)
                if event.error or kind == b"error":
                    raise ValueError(data[:300].decode(errors="replace").strip())
                if not event.stop:
                    pieces.append(arrived)
                    text += event.content
                elif (own := event.timings) and (is_text or own.predicted_n == tokens) and len(pieces) > 1:
                    counts = (own.prompt_n, own.predicted_n, own.draft_n, own.draft_n_accepted)
                    return Answer(asked, pieces, *counts, loops=is_text and prompts.loops(text))
        raise ValueError(f"an answer did not have its {tokens} tokens in several pieces")

    def _prompt(self, turn: int, client: int) -> list[int] | str:
        if not self._load.text:
            return self._prompts[client][: self._load.prompt_tokens(turn)]
        message = {"role": "user", "content": prompts.prompts_of(self._load.text)[(turn + client) % self._load.turns]}
        with self._request("/apply-template", {"messages": [message]}) as response:
            return msgspec.json.decode(response.read(), type=_Templated).prompt

    def _turn(self, turn: int, clients: ThreadPoolExecutor) -> list[Answer]:
        asked = [self._prompt(turn, client) for client in range(self._load.clients)]
        return list(clients.map(lambda prompt: self._ask(prompt, self._load.n_gen), asked))

    def __call__(self, is_running: Callable[[], bool]) -> None:
        while is_running() and not self._is_ready():
            time.sleep(0.1)
        try:
            self._ask(self._warm_up[:_WARM_UP_TOKENS], _WARM_UP_TOKENS)
            with ThreadPoolExecutor(self._load.clients) as clients:
                timed = Timed([self._turn(turn, clients) for turn in range(self._load.turns)])
            if not timed.counted:
                raise ValueError("every turn had an answer that only loops")
            self.timed = timed
        except (OSError, ValueError, http.client.HTTPException, msgspec.DecodeError) as error:
            self.problem = f"did not finish a conversation ({error})"
