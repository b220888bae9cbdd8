"""A checkpoint's tokenizer, templates and settings for generation, against the libraries that define them."""

import ctypes
import json
import shutil

import checkpoints
import pytest
import sentencepiece
from programs import post, serving
from tokenizers import Tokenizer

import ggml_bitstate
from ggml_bitstate import BitStateError
from ggml_bitstate.models.checkpoints.vocabularies import LLAMA_3_RULE, QWEN_2_RULE
from ggml_bitstate.models.checkpoints.weights import open_checkpoint
from ggml_bitstate.models.resolve import resolve
from ggml_bitstate.study.measure.text import DEFAULT_TEXT

TEXT = (
    "Don't pay $1234567.89, naïve cafe\u0301 世界 🙂!\n\n  x\tDON'T  ...(ok) ,  5\n" + DEFAULT_TEXT.read_text()[:2000]
)
TEXTS = [TEXT, " a space first", "<s>one</s> two<|tool|>three <|tool|> four<|end|>five<|im_end|> six"]
BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
AS_SAVED, LLAMA = {"tokenizer_class": "PreTrainedTokenizerFast"}, {"tokenizer_class": "LlamaTokenizer"}
PIECES, WORDS = 600, 49_152


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch, built):
    monkeypatch.setenv("BITSTATE_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def pieces(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("pieces") / "tokenizer"
    as_llama = {"model_type": "bpe", "byte_fallback": True, "normalization_rule_name": "identity"}
    sentencepiece.SentencePieceTrainer.train(
        input=DEFAULT_TEXT, model_prefix=prefix, vocab_size=PIECES, remove_extra_whitespaces=False, **as_llama
    )
    return prefix.with_suffix(".model")


def saved(folder, files):
    """JSON is merged into what the file has."""
    for name, content in files.items():
        (path := folder / name).parent.mkdir(exist_ok=True)
        before = json.loads(path.read_bytes()) if path.exists() and isinstance(content, dict) else {}
        path.write_text(json.dumps(before | content) if isinstance(content, dict) else content)
    return folder


def with_pairs(tmp_path, files, family="llama"):
    return saved(checkpoints.write(tmp_path / "m", family, vocabulary=49_200), files)


def with_pieces(tmp_path, pieces, files):
    folder = checkpoints.write(tmp_path / "m", vocabulary=640)
    for path in folder.glob("tokenizer*"):
        path.unlink()
    shutil.copy(pieces, folder)
    return saved(folder, files)


def ours(folder):
    return ggml_bitstate.Llama(folder, kernel="stock", vocab_only=True)


def ids(llama, text):
    return llama.tokenize(text.encode(), special=True)


def decoded(llama, tokens, special=True):
    """By llama.cpp's own function for a whole text, which llama-cpp-python does not use."""
    import llama_cpp

    text, given = ctypes.create_string_buffer(1 << 16), (ctypes.c_int32 * len(tokens))(*tokens)
    length = llama_cpp.llama_detokenize(llama._model.vocab, given, len(tokens), text, len(text), False, special)
    return text.raw[:length].decode()


def split_by(rule):
    steps = [{"type": "Split", "pattern": {"Regex": rule}, "behavior": "Isolated", "invert": False}]
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [*steps, BYTES | {"use_regex": False}]}}


def added(content, special=False, **options):
    usual = {"lstrip": False, "rstrip": False, "single_word": False, "normalized": False}
    return {"content": content, "special": special} | usual | options


def starts_with(text, id):
    parts = [{"SpecialToken": {"id": text, "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    special = {text: {"id": text, "ids": [id], "tokens": [text]}}
    return {"post_processor": {"type": "TemplateProcessing", "single": parts, "pair": parts, "special_tokens": special}}


FALCON = [{"type": "Punctuation", "behavior": "Contiguous"}, BYTES, {"type": "Digits", "individual_digits": True}]


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"pre_tokenizer": BYTES},
        {"pre_tokenizer": {"type": "Sequence", "pretokenizers": FALCON}},
        split_by(LLAMA_3_RULE) | starts_with("<|im_start|>", 1),
        split_by(QWEN_2_RULE) | {"normalizer": {"type": "NFC"}},
    ],
)
def test_byte_pairs_are_those_of_hugging_faces_tokenizers(tmp_path, changes):
    folder = with_pairs(tmp_path, {"tokenizer.json": changes, "tokenizer_config.json": AS_SAVED})
    llama, theirs = ours(folder), Tokenizer.from_file(str(folder / "tokenizer.json"))
    for text in TEXTS:
        assert ids(llama, text) == (expected := theirs.encode(text).ids)
        assert all(decoded(llama, expected, shown) == theirs.decode(expected, not shown) for shown in (True, False))


def test_sentence_pieces_are_those_of_their_own_library(tmp_path, pieces):
    llama = ours(with_pieces(tmp_path, pieces, {"tokenizer_config.json": LLAMA | {"add_bos_token": True}}))
    theirs = sentencepiece.SentencePieceProcessor(str(pieces))
    assert ids(llama, TEXT) == theirs.encode(TEXT, add_bos=True) and decoded(llama, theirs.encode(TEXT)) == TEXT


DECODER = {"added_tokens_decoder": {PIECES: added("<|tool|>"), PIECES + 1: added("<|end|>", special=True)}}


@pytest.mark.parametrize(
    ("settings", "spaces"),
    [({}, [True, False]), ({"legacy": True}, [True, True]), ({"add_prefix_space": False}, [False, False])],
)
def test_where_sentence_pieces_get_a_space(tmp_path, pieces, settings, spaces):
    llama = ours(with_pieces(tmp_path, pieces, {"tokenizer_config.json": LLAMA | DECODER | settings}))
    tokens, theirs = ids(llama, "the<|tool|>the"), sentencepiece.SentencePieceProcessor(str(pieces))
    firsts = tokens[0], tokens[tokens.index(PIECES) + 1]
    assert [theirs.IdToPiece(token).startswith("▁") for token in firsts] == spaces


SAVED_WITH_PIECES = {
    "no settings": {},
    "the class alone": {"tokenizer_config.json": LLAMA},
    "both ends": {"tokenizer_config.json": LLAMA | {"add_bos_token": True, "add_eos_token": True}},
    "legacy": {"tokenizer_config.json": LLAMA | DECODER | {"legacy": True}},
    "no prefix": {"tokenizer_config.json": LLAMA | DECODER | {"add_prefix_space": False}},
    "a decoder": {"tokenizer_config.json": LLAMA | DECODER, "added_tokens.json": {"five": PIECES}},
    "older files": {
        "tokenizer_config.json": LLAMA,
        "added_tokens.json": {"<|tool|>": PIECES, "<|end|>": PIECES + 1},
        "special_tokens_map.json": {"eos_token": "<|end|>"},
    },
    "only named": {
        "tokenizer_config.json": LLAMA | {"pad_token": "<|end|>", "additional_special_tokens": ["<|tool|>"]}
    },
}
SAVED_WITH_PAIRS = {
    "as published": {},
    "as saved": {"tokenizer_config.json": AS_SAVED | {"add_bos_token": True}},
    "no class": {"tokenizer_config.json": {"tokenizer_class": None}},
    "Qwen's class": {"tokenizer_config.json": {"tokenizer_class": "Qwen2Tokenizer"}},
    "Llama's class": {"tokenizer_config.json": LLAMA},
    "a first token": {
        "tokenizer.json": starts_with("<|im_start|>", 1),
        "tokenizer_config.json": {"add_bos_token": False},
    },
    "a decoder": {"tokenizer_config.json": {"added_tokens_decoder": {WORDS: added("<|tool|>")}}},
    "only named": {
        "tokenizer_config.json": {"eos_token": "<|end|>", "extra_special_tokens": {"tool_token": "<|tool|>"}}
    },
}


def check_against_transformers(folder):
    from transformers import AutoTokenizer

    llama, theirs = ours(folder), AutoTokenizer.from_pretrained(folder)
    for text in TEXTS:
        assert ids(llama, text) == theirs.encode(text)
        plain = theirs.encode(f"x{text}", add_special_tokens=False)
        assert decoded(llama, plain) == theirs.decode(plain)
        assert decoded(llama, plain, special=False) == theirs.decode(plain, skip_special_tokens=True)
    assert theirs.eos_token_id in (None, llama.token_eos())


@pytest.mark.transformers
@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize("files", SAVED_WITH_PIECES.values(), ids=SAVED_WITH_PIECES)
def test_sentence_pieces_are_those_of_transformers(tmp_path, pieces, files, saved_again):
    from transformers import AutoTokenizer

    folder = with_pieces(tmp_path, pieces, files)
    if saved_again:
        AutoTokenizer.from_pretrained(folder).save_pretrained(folder)
    check_against_transformers(folder)


@pytest.mark.transformers
@pytest.mark.parametrize("family", checkpoints.CLASSES)
@pytest.mark.parametrize("files", SAVED_WITH_PAIRS.values(), ids=SAVED_WITH_PAIRS)
def test_byte_pairs_are_those_of_transformers(tmp_path, files, family):
    check_against_transformers(with_pairs(tmp_path, files, family))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"tokenizer_config.json": {"split_special_tokens": True}}, "key 'split_special_tokens'"),
        ({"tokenizer_config.json": {"tokenizer_class": "T5Tokenizer"}}, "tokenizer_class 'T5Tokenizer'"),
        ({"tokenizer_config.json": {"added_tokens_decoder": {WORDS: added("<x>", rstrip=True)}}}, "rstrip"),
        ({"tokenizer_config.json": {"added_tokens_decoder": {2**40: added("<x>")}}}, "next free one"),
        ({"tokenizer.json": starts_with("<|im_end|>", 2)}, "another token than its bos_token"),
        ({"generation_config.json": {"no_repeat_ngram_size": 3}}, "key 'no_repeat_ngram_size'"),
        ({"generation_config.json": {"eos_token_id": 60_000}}, "beyond its vocab_size"),
    ],
)
def test_what_would_not_be_followed_is_refused_by_name(tmp_path, files, message):
    with pytest.raises(BitStateError, match=message):
        open_checkpoint(with_pairs(tmp_path, files), "m")


@pytest.mark.parametrize("key", [None, "old"])
def test_files_of_templates_beat_the_setting(tmp_path, key):
    files = {"chat_template.jinja": "new", "additional_chat_templates/tool_use.jinja": "tools"}
    metadata = resolve(str(with_pairs(tmp_path, files | {"tokenizer_config.json": {"chat_template": key}}))).metadata
    assert (metadata["tokenizer.chat_template"], metadata["tokenizer.chat_template.tool_use"]) == ("new", "tools")


def test_answers_end_and_are_sampled_as_the_file_for_generation_says(bitstate, programs, tmp_path):
    settings = {"eos_token_id": [700, 2, 701], "do_sample": True, "temperature": 0.5, "repetition_penalty": 1.25}
    with serving(bitstate, with_pairs(tmp_path, {"generation_config.json": settings})) as (_, client):
        answers = [
            post(client, "/completion", prompt=[5], n_predict=3, logit_bias=[[id, 1000]]) for id in (700, 701, 702)
        ]
    assert [answer["stop_type"] for answer in answers] == ["eos", "eos", "limit"]
    used = answers[0]["generation_settings"]
    assert [used[name] for name in ("temperature", "top_k", "top_p", "repeat_penalty")] == [0.5, 50, 1, 1.25]
