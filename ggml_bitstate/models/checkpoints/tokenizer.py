"""A checkpoint's tokenizer as GGUF keys, by the gguf package's readers."""

import json
import tempfile
from pathlib import Path
from typing import Any

import gguf
from gguf import TokenType

from ...base.errors import BitStateError
from ..header import Metadata
from ..repairs import BYTE_PAIRS, PRE_TYPE, TOKENIZER
from .config import CONFIG, USE_THEIR_CONVERTER, read_json

FAST, SENTENCE_PIECES, _TEMPLATE = "tokenizer.json", "tokenizer.model", "chat_template.jinja"
FILES = (FAST, SENTENCE_PIECES, _TEMPLATE, "tokenizer_config.json", "added_tokens.json", "chat_template.json")
_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|%s| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA_3_RULE, QWEN_2_RULE = _WORDS % r"\p{N}{1,3}", _WORDS % r"\p{N}"
_PRE_TYPES = {  # llama.cpp's name for each way to split text
    ("words",): "gpt-2",
    ("digits", "words"): "smollm",
    ("punctuation", "words", "digits"): "falcon_e",
    (LLAMA_3_RULE,): "llama-bpe",
    (QWEN_2_RULE,): "qwen2",
}
Json = dict[str, Any]
Token = tuple[bytes | str, float, TokenType]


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
        case {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": rule}}:
            return ["digits" if rule == "[0-9]" else rule]
    return [repr(step)]


def _byte_pairs(folder: Path, spec: Json, name: str) -> tuple[list[Token], Metadata]:
    pre_type = _PRE_TYPES.get(tuple(_splits(spec["pre_tokenizer"])))
    if not pre_type or spec.get("normalizer") not in (None, {"type": "NFC"}):
        raise BitStateError(f"the tokenizer of {name} splits text in a way that is not known: {USE_THEIR_CONVERTER}.")
    return list(gguf.BpeVocab(folder).all_tokens()), {TOKENIZER: BYTE_PAIRS, PRE_TYPE: pre_type}


def _keys(folder: Path, size: int, name: str) -> Metadata:
    spec = json.loads((folder / FAST).read_bytes()) if (folder / FAST).exists() else {}
    if is_byte_pairs := (spec.get("decoder") or {}).get("type") == "ByteLevel":
        tokens, keys = _byte_pairs(folder, spec, name)
    elif (folder / SENTENCE_PIECES).exists():
        tokens, keys = list(gguf.SentencePieceVocab(folder).all_tokens()), {TOKENIZER: "llama"}
    else:
        raise BitStateError(
            f"{name} has neither a byte-level {FAST} nor a {SENTENCE_PIECES}: copy its tokenizer's files beside it."
        )
    if len(tokens) > size:
        raise BitStateError(f"{name} has {len(tokens)} tokens and a vocab_size of {size}: use its own tokenizer.")
    tokens += [(f"[PAD{i}]", 0.0, TokenType.UNUSED) for i in range(len(tokens), size)]
    for added in spec.get("added_tokens") or ():
        if tokens[added["id"]][2] != TokenType.UNKNOWN:
            kind = TokenType.CONTROL if added["special"] else TokenType.USER_DEFINED
            tokens[added["id"]] = added["content"], 0.0, kind
    writer = gguf.GGUFWriter(None, "")
    gguf.SpecialVocab(folder, load_merges=is_byte_pairs, n_vocab=size).add_to_gguf(writer, quiet=True)
    keys["tokenizer.ggml.add_bos_token"] = not is_byte_pairs
    keys |= {key: own.value for key, own in writer.kv_data[0].items() if key.startswith("tokenizer.")}
    keys["tokenizer.ggml.tokens"] = [text.encode() if isinstance(text, str) else text for text, _, _ in tokens]
    keys["tokenizer.ggml.token_type"] = [int(kind) for _, _, kind in tokens]
    return keys | ({} if is_byte_pairs else {"tokenizer.ggml.scores": [float(score) for _, score, _ in tokens]})


def tokenizer_keys(folder: Path, size: int, name: str) -> Metadata:
    """The readers take only UTF-8 with no BOM, and look at other files too, so they are given clean copies."""
    with tempfile.TemporaryDirectory() as scratch:
        try:
            for path in filter(Path.exists, (folder / file for file in (CONFIG, *FILES))):
                if path.suffix == ".json":
                    Path(scratch, path.name).write_text(json.dumps(read_json(path, dict)))
                elif path.name == _TEMPLATE:
                    Path(scratch, path.name).write_text(path.read_text("utf-8-sig"), "utf-8")
                else:
                    Path(scratch, path.name).write_bytes(path.read_bytes())
            return _keys(Path(scratch), size, name)
        except BitStateError:
            raise
        except (LookupError, ValueError, TypeError, AttributeError, RuntimeError, FileNotFoundError) as error:
            raise BitStateError(
                f"the tokenizer of {name} cannot be read ({repr(error)[:200]}): download its files again."
            ) from None
