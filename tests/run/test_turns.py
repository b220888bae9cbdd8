"""Whatever mix of tasks reaches `serve`, each gets its turn and ends."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import Command
from programs import post, serving

CONTEXT, SLOTS = 1024, 4
PATIENCE = 120  # seconds, after which a task is taken to wait for ever


@pytest.fixture(scope="module")
def client(programs, small, tmp_path_factory):
    bitstate = Command(tmp_path_factory.mktemp("turns"))
    flags = ("-c", CONTEXT, "-b", 256, "--embeddings", "--pooling", "mean", "--slot-save-path", bitstate.folder)
    with serving(bitstate, small.path, *flags, "-ub", 256, "-t", 1) as (_, client):
        yield client.with_options(timeout=PATIENCE)


def complete(client, first, length, **fields):
    given = post(client, "/completion", prompt=[first] * length, ignore_eos=True, **fields)
    return given if isinstance(given, list) else [given]


def abandon(client, first, length):
    asked = {"model": "m", "prompt": [first] * length, "extra_body": {"ignore_eos": True}}
    with client.completions.create(**asked, stream=True) as stream:
        next(iter(stream))


def run_random_task(client, seed):
    rng = random.Random(seed)
    first, length = rng.randrange(900), rng.choice([5, 200, 600, 950])
    match rng.choice(["answers"] * 5 + ["embedding", "erase", "abandoned"]):
        case "embedding":
            assert post(client, "/v1/embeddings", input=[first] * min(length, 200))["data"]
        case "erase":
            assert "n_erased" in post(client, f"/slots/{rng.randrange(SLOTS)}?action=erase")
        case "abandoned":
            abandon(client, first, length)
        case _:
            count, limit, slot = rng.choice([1, 1, 2, 4]), rng.choice([1, 12, 60, -1]), rng.choice([-1, -1, 0, 1])
            answers = complete(client, first, length, n=count, n_predict=limit, id_slot=slot)
            least = min(CONTEXT // SLOTS if limit < 0 else limit, (CONTEXT - length) // count) - 1
            assert len(answers) == count and all(answer["tokens_predicted"] >= least for answer in answers)


@pytest.mark.parametrize("seed", range(3))
def test_every_task_of_a_random_mix_ends_well(client, seed):
    with ThreadPoolExecutor(10) as pool:
        list(pool.map(lambda task: run_random_task(client, 100 * seed + task), range(24)))


def test_two_answers_share_a_tight_context(client):
    assert [answer["tokens_predicted"] >= 61 for answer in complete(client, 5, 900, n=2)] == [True, True]


def test_a_long_request_for_one_slot_is_not_passed_for_ever(client):
    ended, is_answered = [], threading.Event()

    def short_requests(first):
        while not is_answered.is_set() and len(ended) < 200:
            ended.append(complete(client, first, 300, n_predict=20))

    with ThreadPoolExecutor(4) as pool:
        others = pool.map(short_requests, range(4))
        complete(client, 8, 300, n_predict=20)  # by its end the others are under way
        before = len(ended)
        complete(client, 9, 900, n_predict=8, id_slot=0)
        passed = len(ended) - before
        is_answered.set()
        list(others)
    assert passed < 30
