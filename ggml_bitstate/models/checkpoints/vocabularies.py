"""The two kinds of tokenizer, before any token is added: byte pairs and SentencePiece.

In transformers, a named class takes only the words and merges from the files, and splits text in a way of its own.
"""

from dataclasses import dataclass
from pathlib import Path

from gguf import TokenType
from sentencepiece import SentencePieceProcessor

from ..header import Metadata
from ..repairs import BYTE_PAIRS, NFC, PRE_TYPE, PREPEND_SCHEME, TOKENIZER
from .files import Json, refuse_any

GPT_2, QWEN_2, LLAMA_CLASS, AS_SAVED = "GPT2Tokenizer", "Qwen2Tokenizer", "LlamaTokenizer", "TokenizersBackend"
_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|%s| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA_3_RULE, QWEN_2_RULE = _WORDS % r"\p{N}{1,3}", _WORDS % r"\p{N}"
_PRE_TYPES = {  # llama.cpp's name for each way to split text
    ("words",): "gpt-2",
    ("digits", "words"): "smollm",
    ("punctuation", "words", "digits"): "falcon_e",
    (LLAMA_3_RULE,): "smaug-bpe",
    (QWEN_2_RULE,): "qwen2",
}
_SPACE = "\u2581"
_MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": _SPACE}
_DOUBLE_THE_FIRST = {"type": "Replace", "pattern": {"Regex": f"\\A{_SPACE}"}, "content": 2 * _SPACE}
_METASPACE = {"type": "Metaspace", "replacement": _SPACE, "prepend_scheme": "always", "split": False}
_ALWAYS_PREPENDING = (  # normalisers with their pre-tokenizers, as transformers 4 and 5 save them
    ({"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": _SPACE}, _MARK_SPACES]}, None),
    (
        {"type": "Sequence", "normalizers": [_MARK_SPACES, _DOUBLE_THE_FIRST]},
        {"type": "Sequence", "pretokenizers": [_METASPACE]},
    ),
)
_UNKNOWN_WAY = "a tokenizer that splits text in a way that is not known"


@dataclass
class Token:
    text: str
    kind: TokenType = TokenType.NORMAL
    score: float = 0.0


@dataclass(frozen=True)
class Vocabulary:
    tokens: list[Token]
    keys: Metadata
    normalises_added_tokens: bool = False  # so that one which is marked `normalized` would need a space before it


def _splits(step: Json) -> list[str]:
    """A pre-tokenizer's steps, in the words of _PRE_TYPES. Any other is given whole."""
    match step:
        case {"type": "Sequence", "pretokenizers": steps}:
            return [split for own in steps for split in _splits(own)]
        case {"type": "ByteLevel", "add_prefix_space": False}:
            return ["words"] if step.get("use_regex", True) else []
        case {"type": "Digits", "individual_digits": True}:
            return ["digits"]
        case {"type": "Punctuation", "behavior": "Contiguous"}:
            return ["punctuation"]
        case {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": rule}} if not step.get("invert"):
            return ["digits" if rule == "[0-9]" else rule]
    return [repr(step)]


def byte_pairs(spec: Json, kind: str, settings: Json, name: str) -> Vocabulary:
    """`spec` is tokenizer.json, `kind` the class, and `settings` tokenizer_config.json."""
    model = spec["model"]
    if kind in (GPT_2, QWEN_2):
        refuse_any({"add_prefix_space for byte pairs": settings.get("add_prefix_space")}, name)
        pre_type, normalises = "qwen2" if kind == QWEN_2 else "gpt-2", kind == QWEN_2
    else:
        pre_type, normalises = _PRE_TYPES.get(tuple(_splits(spec["pre_tokenizer"])), ""), bool(spec.get("normalizer"))
        if model.get("ignore_merges"):
            pre_type = "llama-bpe" if pre_type == _PRE_TYPES[LLAMA_3_RULE,] else ""
        options = ("dropout", "continuing_subword_prefix", "end_of_word_suffix")
        found = {_UNKNOWN_WAY: not pre_type or spec.get("normalizer") not in (None, {"type": "NFC"})}
        refuse_any({**found, **{f"a tokenizer with {option}": model.get(option) for option in options}}, name)
    texts = sorted(model["vocab"], key=model["vocab"].get)
    refuse_any({"gaps among its tokens' ids": any(model["vocab"][text] != id for id, text in enumerate(texts))}, name)
    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in model["merges"]]
    keys: Metadata = {TOKENIZER: BYTE_PAIRS, PRE_TYPE: pre_type, "tokenizer.ggml.merges": merges}
    return Vocabulary(list(map(Token, texts)), keys | ({NFC: True} if normalises else {}))


def _prepend_scheme(spec: Json, kind: str, settings: Json, name: str) -> str | None:
    """Where text that starts with no space gets one. None if every run of text gets one, whatever it starts with."""
    if kind == LLAMA_CLASS:
        scheme = "always" if settings.get("legacy") else "first"
        return "never" if settings.get("add_prefix_space") is False else scheme
    if not spec:
        is_stated = False in (settings.get("legacy"), settings.get("add_prefix_space"))
        refuse_any({"legacy or add_prefix_space, but no tokenizer_class": is_stated}, name)
        return None
    match spec.get("normalizer"), spec.get("pre_tokenizer"):
        case None, {"type": "Metaspace", "split": False, "prepend_scheme": "always" | "first" | "never" as scheme}:
            return str(scheme)
        case normaliser, None if normaliser in (_MARK_SPACES, {"type": "Sequence", "normalizers": [_MARK_SPACES]}):
            return "never"
        case normaliser, splitter:
            refuse_any({_UNKNOWN_WAY: (normaliser, splitter) not in _ALWAYS_PREPENDING}, name)
    return None


def sentence_pieces(path: Path, spec: Json, kind: str, settings: Json, name: str) -> Vocabulary:
    pieces = SentencePieceProcessor(model_proto=path.read_bytes())
    kinds = {
        TokenType.UNKNOWN: pieces.IsUnknown,
        TokenType.CONTROL: pieces.IsControl,
        TokenType.UNUSED: pieces.IsUnused,
        TokenType.BYTE: pieces.IsByte,
    }
    tokens = [
        Token(
            pieces.IdToPiece(id),
            next((own for own, is_so in kinds.items() if is_so(id)), TokenType.NORMAL),
            pieces.GetScore(id),
        )
        for id in range(pieces.GetPieceSize())
    ]
    probe = "\N{FULLWIDTH LATIN CAPITAL LETTER A}"
    found = {
        "a SentencePiece model that is not byte pairs": not all(token.score.is_integer() for token in tokens),
        "a SentencePiece model with no bytes": not any(token.kind == TokenType.BYTE for token in tokens),
        "a SentencePiece model that normalises text": probe not in pieces.Decode(pieces.Encode(probe)),
    }
    refuse_any(found, name)
    scheme = _prepend_scheme(spec, kind, settings, name)
    keys: Metadata = {TOKENIZER: "llama", "tokenizer.ggml.add_space_prefix": scheme != "never"}
    return Vocabulary(tokens, keys | ({PREPEND_SCHEME: scheme} if scheme else {}), scheme is None)
