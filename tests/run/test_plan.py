"""The planner, on described machines and on models that are holes in their files. Nothing is started."""

from dataclasses import FrozenInstanceError, replace

import pytest
from samples import write_sparse

from ggml_bitstate import BitStateError
from ggml_bitstate.base import machine
from ggml_bitstate.base.catalogue import PQ2_0, PTQ1_0
from ggml_bitstate.base.heads import DENSE
from ggml_bitstate.base.isas import Isa
from ggml_bitstate.base.kernel_names import BASE_3, INT8
from ggml_bitstate.base.machine import Resources
from ggml_bitstate.base.programs import BENCH, PROGRAMS, SERVER
from ggml_bitstate.models import shapes
from ggml_bitstate.models.model import open_model
from ggml_bitstate.run import choice
from ggml_bitstate.run.plan import make_plan
from ggml_bitstate.run.request import Request

GB = 10**9
DESKTOP = Resources(
    free_memory=64 * GB, isa="avx2", last_level_cache=32 << 20, all_cores=8, usable_cores=8, idle_cores=8
)
AUTO = Request(kernel=None, head=None, chooses=True, own_sampling=frozenset())


@pytest.fixture
def shaped(tmp_path, monkeypatch):
    monkeypatch.setattr(choice, "has_row_scales", lambda _: False)  # a hole's scales are all 0

    def write(name="bonsai2-27b", fmt=PQ2_0):
        return open_model(write_sparse(tmp_path / f"{name}.gguf", *shapes.contents(shapes.SHAPES[name], fmt, None)))

    return write


def planned(model, request=AUTO, tool=SERVER, drafts=(), **resources):
    return make_plan(request, PROGRAMS[tool], [model], drafts, DESKTOP._replace(**resources))


def said(plan):
    return "\n".join(text for _, text in plan.notices)


def test_a_plan_depends_only_on_its_arguments_and_says_nothing_by_itself(shaped, monkeypatch, capsys):
    model = shaped()
    first = planned(model, free_memory=10 * GB)
    for name in ("free_memory", "usable_cores", "idle_cores", "last_level_cache"):
        monkeypatch.delattr(machine, name)
    for name in ("BITSTATE_NO_MEMORY_CHECK", "GGML_BITSTATE_ONLY", "LLAMA_ARG_CTX_SIZE"):
        monkeypatch.setenv(name, "1")
    assert planned(model, free_memory=10 * GB) == first and not capsys.readouterr().err
    with pytest.raises(FrozenInstanceError):
        first.threads = 1


@pytest.mark.parametrize(
    ("kind", "isa", "kernel"),
    [(PQ2_0, "avx512vnni", "int8-base3"), (PQ2_0, "avx2", "int8"), (PTQ1_0, "avx512vnni", "int8")],
)
def test_a_model_that_streams_from_memory_gets_base_3_where_the_cpu_keeps_up(shaped, small, kind, isa, kernel):
    assert [planned(model, isa=isa).setup.kernel for model in (shaped("bonsai2-9b", kind), small)] == [kernel, "int8"]


def test_the_context_and_what_the_server_keeps_fit_in_memory(shaped):
    model = shaped()
    tight, roomy = planned(model, free_memory=int(8.5 * GB)), planned(model)
    assert 4096 < tight.context < 16_384 and roomy.context == 32_768
    assert (tight.checkpoints, roomy.checkpoints) == (0, 8) and tight.prompt_cache_mib < roomy.prompt_cache_mib
    assert 7.5 * GB < tight.memory < 8.5 * GB


def test_the_users_own_settings_are_kept(shaped):
    own = {"context": 99, "threads": 3, "checkpoints": 1, "prompt_cache_mib": 7, "slots": 2}
    plan = planned(shaped(), replace(AUTO, own_sampling=frozenset({"top_k"}), **own))
    assert {name: getattr(plan, name) for name in own} == own
    assert set(plan.sampling.thinking) == {"temperature", "top_p", "min_p", "presence_penalty"}


def test_int8_stays_in_base_3_when_the_wider_form_would_not_fit(shaped):
    model, request = shaped(fmt=PTQ1_0), Request(INT8, DENSE, Isa("portable"), context=512)
    roomy, tight = (planned(model, request, BENCH, free_memory=int(free * GB)) for free in (9, 6.5))
    assert (roomy.setup.kernel, said(roomy)) == (INT8, "")
    assert tight.setup.kernel == BASE_3 and "int8-base3 runs instead" in said(tight)
    with pytest.raises(BitStateError, match="is free"):
        planned(model, request, BENCH, free_memory=5 * GB)
    assert planned(model, replace(request, checks_memory=False), BENCH, free_memory=5 * GB).setup.kernel == INT8


def test_a_draft_model_counts_with_the_states_that_its_drafts_need(shaped):
    main, draft, request = shaped(), shaped("bonsai2-2b"), replace(AUTO, context=512, checkpoints=0, prompt_cache_mib=0)
    apart = sum(planned(model, replace(request, speculation="none")).memory for model in (main, draft))
    assert planned(main, request, drafts=[draft]).memory > apart + 1.5 * GB


def test_a_recurrent_model_looks_drafts_up_only_if_that_costs_no_context(shaped):
    model = shaped()
    roomy, tight = (planned(model, free_memory=free * GB) for free in (64, 11))
    assert (roomy.speculation, roomy.paced_drafts) == ("ngram-simple", 3) and "drafts by lookup" in said(roomy)
    assert tight.speculation is None and "drafts would not fit" in said(tight)
    assert planned(model, replace(AUTO, paces_drafts=False)).speculation is None
    assert planned(model, tool=BENCH).speculation is None


def test_other_programs_are_not_blamed_for_the_users_own_threads(small):
    assert "1 thread (other programs" in said(planned(small, idle_cores=1))
    assert "other programs" not in said(planned(small, replace(AUTO, threads=1), idle_cores=1))
    assert "9 threads on 8 usable cores" in said(planned(small, replace(AUTO, threads=9)))
