"""A checkpoint's tokenizer, chat templates and settings for generation, as GGUF keys."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from gguf import TokenType

from ...base.errors import BitStateError
from ..header import Metadata
from ..repairs import BYTE_PAIRS, TEMPLATE, TOKENIZER
from .added_tokens import ADDED, DECODER, LISTS, SETTINGS, SPECIAL, Added, read_added_tokens
from .config import CONFIG, QWEN3, Config
from .files import Json, read_json, refuse_any, require_known_keys
from .generation import GENERATION, read_generation
from .vocabularies import AS_SAVED, GPT_2, LLAMA_CLASS, QWEN_2, Token, Vocabulary, byte_pairs, sentence_pieces

FAST, SENTENCE_PIECES = "tokenizer.json", "tokenizer.model"
_TEMPLATE, _MORE_TEMPLATES = "chat_template.jinja", "additional_chat_templates/*.jinja"
_FILES = (FAST, SENTENCE_PIECES, SETTINGS, ADDED, SPECIAL, GENERATION, _TEMPLATE, _MORE_TEMPLATES)
_END = "<|endoftext|>"
_USUAL_ROLES: dict[str, Json] = {  # of each class that is known
    AS_SAVED: {},
    GPT_2: {"unk_token": _END, "bos_token": _END, "eos_token": _END},
    QWEN_2: {"unk_token": _END, "eos_token": _END, "pad_token": _END},
    LLAMA_CLASS: {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"},
}
_OTHER_NAMES = {"PreTrainedTokenizer": AS_SAVED, "BitnetTokenizer": LLAMA_CLASS}  # the second is 1bitLLM's copy
_ROLES = {"bos_token": "bos", "eos_token": "eos", "unk_token": "unknown", "pad_token": "padding"}
_MORE_ENDS = ("eot", "eom")  # the roles that a GGUF has for them
_FOLLOWED = ("tokenizer_class", "add_prefix_space", "legacy", "chat_template", DECODER, *LISTS)
_INERT = """
    auto_map backend clean_up_tokenization_spaces errors from_slow is_local local_files_only max_length
    model_input_names model_max_length name_or_path pad_to_multiple_of padding_side processor_class
    spaces_between_special_tokens special_tokens_map_file stride tokenizer_file truncation_side truncation_strategy
    trust_remote_code use_default_system_prompt use_fast vocab_size
"""  # keys that change no id of a text


def is_read(name: str) -> bool:
    """For a file of a repository."""
    return any(PurePosixPath("/", name).match(f"/{pattern}") for pattern in _FILES)


def files_in(folder: Path) -> list[Path]:
    return [path for pattern in _FILES for path in sorted(folder.glob(pattern))]


@dataclass(frozen=True)
class Tokenizer:
    tokens: list[Token]
    settings: Metadata

    def keys(self, size: int) -> Metadata:
        """For `size` tokens, which the weights must have borne out."""
        tokens = self.tokens + [Token(f"[PAD{id}]", TokenType.UNUSED) for id in range(len(self.tokens), size)]
        lists: Metadata = {"tokens": [t.text.encode() for t in tokens], "token_type": [int(t.kind) for t in tokens]}
        if self.settings[TOKENIZER] != BYTE_PAIRS:
            lists["scores"] = [token.score for token in tokens]
        return self.settings | {f"tokenizer.ggml.{key}": own for key, own in lists.items()}


def _class_of(settings: Json, config: Config, name: str) -> str:
    stated = settings.get("tokenizer_class") or config.tokenizer_class
    kind = (stated or (QWEN_2 if config.family == QWEN3 else AS_SAVED)).removesuffix("Fast")
    kind = _OTHER_NAMES.get(kind, kind)
    refuse_any({f"the tokenizer_class {kind[:80]!r}": kind not in _USUAL_ROLES}, name)
    return kind


def _add(vocabulary: Vocabulary, added: list[Added], name: str) -> dict[str, int]:
    """Puts them into the vocabulary, and returns the id of every text."""
    tokens = vocabulary.tokens
    ids = {token.text: id for id, token in enumerate(tokens)}
    for own in added:
        shown, is_new = f"the token {own.content[:40]!r}", own.content not in ids
        found = {
            f"lstrip, rstrip or single_word for {shown}": own.lstrip or own.rstrip or own.single_word,
            f"`normalized` for {shown}": own.normalized and vocabulary.normalises_added_tokens,
            f"{shown} at an id that is not the next free one": is_new and own.id not in (None, len(tokens)),
        }
        refuse_any(found, name)
        if is_new:
            ids[own.content] = len(tokens)
            tokens.append(Token(own.content))
        if (token := tokens[ids[own.content]]).kind != TokenType.UNKNOWN:
            token.kind = TokenType.CONTROL if own.special else TokenType.USER_DEFINED
    return ids


def _around_a_text(step: Json | None) -> tuple[list[str], list[str]]:
    """The tokens that a post-processor puts before it and after it."""
    match step:
        case None | {"type": "ByteLevel"}:
            return [], []
        case {"type": "Sequence", "processors": steps}:
            each = list(map(_around_a_text, steps))
            return [text for before, _ in each for text in before], [text for _, after in each for text in after]
        case {"type": "TemplateProcessing", "single": parts}:
            texts = [part["SpecialToken"]["id"] if "SpecialToken" in part else "" for part in parts]
            return texts[: texts.index("")], texts[texts.index("") + 1 :]
    raise ValueError(f"the post_processor {step} is not known")


def _framing(spec: Json, settings: Json, roles: dict[str, str], name: str) -> Metadata:
    """Whether a text gets BOS and EOS. Where there is a tokenizer.json, only that is asked."""
    keys: Metadata = {}
    for role, texts in zip(("bos_token", "eos_token"), _around_a_text(spec.get("post_processor")), strict=True):
        refuse_any(
            {f"a post_processor that adds another token than its {role}": texts not in ([], [roles.get(role)])}, name
        )
        keys[f"tokenizer.ggml.add_{role}"] = bool(texts if spec else settings.get(f"add_{role}") and role in roles)
    return keys


def _role_ids(roles: dict[str, int], ends: list[int], name: str) -> Metadata:
    ids = {_ROLES[role]: id for role, id in roles.items() if role in _ROLES}
    if ends:
        ids.setdefault("eos", ends[0])
    others = [id for id in dict.fromkeys(ends) if id != ids["eos"]]
    refuse_any({"more than three tokens that end an answer (eos_token_id)": others[len(_MORE_ENDS) :]}, name)
    ids |= dict(zip(_MORE_ENDS, others, strict=False))
    return {f"tokenizer.ggml.{role}_token_id": id for role, id in ids.items()}


def _templates(folder: Path, settings: Json) -> Metadata:
    """Files of templates replace the setting whole."""
    files = {"default": folder / _TEMPLATE} | {path.stem: path for path in sorted(folder.glob(_MORE_TEMPLATES))}
    named = {own: path.read_text("utf-8-sig") for own, path in files.items() if path.exists()}
    if not named and (stated := settings.get("chat_template")):
        named = {own["name"]: own["template"] for own in stated} if isinstance(stated, list) else stated
        named = {"default": named} if isinstance(named, str) else named
    return {TEMPLATE if own == "default" else f"{TEMPLATE}.{own}": str(text) for own, text in named.items()}


def _read(folder: Path, config: Config, name: str) -> Tokenizer:
    spec, settings = read_json(folder / FAST, optional=True), read_json(folder / SETTINGS, optional=True)
    stated = {key: value for key, value in settings.items() if value and not key.endswith("_token")}
    require_known_keys(stated, (*_FOLLOWED, *_INERT.split()), folder / SETTINGS)
    kind = _class_of(settings, config, name)
    if (spec.get("decoder") or {}).get("type") == "ByteLevel":
        vocabulary = byte_pairs(spec, kind, settings, name)
    elif (folder / SENTENCE_PIECES).exists() and kind not in (GPT_2, QWEN_2):
        vocabulary = sentence_pieces(folder / SENTENCE_PIECES, spec, kind, settings, name)
    else:
        raise BitStateError(
            f"{name} has neither a byte-level {FAST} nor a {SENTENCE_PIECES} for its class: copy its tokenizer's files "
            "beside it."
        )
    usual = _USUAL_ROLES[kind if spec else LLAMA_CLASS]  # which are SentencePiece's own
    added = read_added_tokens(folder, usual | settings, spec.get("added_tokens") or [])
    ids, generation = _add(vocabulary, added.tokens, name), read_generation(folder / CONFIG)
    disagrees = spec and not spec["model"]["vocab"].items() <= ids.items()
    refuse_any({f"other tokens in {FAST} than in {SENTENCE_PIECES}": disagrees}, name)
    if (count := len(vocabulary.tokens)) > config.vocab_size:
        raise BitStateError(
            f"{name} has {count} tokens and a vocab_size of {config.vocab_size}: use its own tokenizer."
        )
    is_beyond = any(id >= config.vocab_size for id in (*generation.ends, *generation.suppress_tokens))
    refuse_any({"an eos_token_id or suppress_tokens beyond its vocab_size": is_beyond}, name)
    keys = vocabulary.keys | {"tokenizer.ggml.clean_spaces": False} | _framing(spec, settings, added.roles, name)
    keys |= _role_ids({role: ids[text] for role, text in added.roles.items()}, generation.ends, name)
    return Tokenizer(vocabulary.tokens, keys | _templates(folder, settings) | generation.keys(config.context))


def read_tokenizer(folder: Path, config: Config, name: str) -> Tokenizer:
    try:
        return _read(folder, config, name)
    except BitStateError:
        raise
    except (LookupError, ValueError, TypeError, AttributeError, RuntimeError, FileNotFoundError) as error:
        raise BitStateError(
            f"the tokenizer of {name} cannot be read ({repr(error)[:200]}): download its files again."
        ) from None
