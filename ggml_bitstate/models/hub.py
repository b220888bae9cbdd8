"""Models from Hugging Face."""

import errno
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

import huggingface_hub
from huggingface_hub import CachedRevisionInfo
from huggingface_hub.constants import HF_HUB_CACHE

from ..base import machine
from ..base.catalogue import TERNARY_TYPES, format_names
from ..base.errors import BitStateError
from ..base.messages import log, say_once
from ..base.programs import PROGRAMS, SERVER
from . import preview
from .checkpoints import tokenizer
from .checkpoints.config import CONFIG, read_config
from .checkpoints.weights import ADAPTER, INDEX, SINGLE, shard_names
from .context_bytes import USUAL_DRAFTS, Context
from .model import SHARD, Model

Getter = Callable[[list[str]], list[Path]]  # from the names of a repository's files to where they are
TAGS = {name: tuple(fmt.tags.split()) for name, fmt in TERNARY_TYPES.items()}
LISTING_SECONDS, LISTING_SECONDS_WITH_A_COPY = 30, 3
_ROOM_TOKENS = 8192  # of context, that a file with an MTP layer must leave room for
_OTHER_FORM = re.compile(r"-(bf16|f16|unpacked|mlx(-\w+)?)$", re.IGNORECASE)  # ends the name of a sibling repository
_PROJECTOR_TAGS = ("Q8_0", "F16", "BF16")  # the smallest first
_STAND_INS = "To go on without it, use a stand-in: `demo` (trained) or `shape:bonsai2-2b` (random weights, for speed)."


def _unreachable(repository: str, error: Exception) -> BitStateError:
    responses = [getattr(source, "response", None) for source in (error, error.__cause__)]
    status = next((response.status_code for response in responses if response is not None), None)
    cause = f"HTTP {status}" if status else str(error).split("\n")[0].split(". ")[0] or type(error).__name__
    remedy = "check the name, the network and `hf auth login`"
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        page = f"https://huggingface.co/{repository.partition('@')[0]}"
        remedy = f"check the name; if it is gated or private, ask for access at {page} and run `hf auth login`"
    return BitStateError(
        f"could not get {repository} from Hugging Face ({cause}): {remedy}. You can also give the path of a file that "
        f"you have. {_STAND_INS}"
    )


def download(repository: str, name: str, revision: str | None = None) -> Path:
    try:
        return Path(str(huggingface_hub.hf_hub_download(repository, name, revision=revision)))
    except Exception as error:  # the HTTP client, and so the family of its errors, varies with the hub's version
        if getattr(error, "errno", None) == errno.ENOSPC:
            raise
        raise _unreachable(repository, error) from None


def cached_revisions() -> Iterator[tuple[str, CachedRevisionInfo]]:
    """Of the models in the hub's cache, with their repositories."""
    repositories = huggingface_hub.scan_cache_dir().repos if Path(HF_HUB_CACHE).is_dir() else ()
    return ((own.repo_id, revision) for own in repositories if own.repo_type == "model" for revision in own.revisions)


def _downloaded_before(repository: str, revision: str | None) -> dict[str, Path]:
    """The files of a cached revision that holds weights, by their names. Main may have moved on since they came."""

    def is_wanted(own: CachedRevisionInfo) -> bool:
        return (
            revision in own.refs or own.commit_hash.startswith(revision)
            if revision
            else "main" in own.refs or not own.refs
        )

    found = [own for name, own in cached_revisions() if name == repository and is_wanted(own)]
    found = found if revision or any(own.refs for own in found) else []
    found.sort(key=lambda own: (bool(own.refs), own.last_modified), reverse=True)
    held = ({f.file_path.relative_to(own.snapshot_path).as_posix(): f.file_path for f in own.files} for own in found)
    return next((files for files in held if any(name.endswith((".gguf", ".safetensors")) for name in files)), {})


def _listing(repository: str, revision: str | None, seconds: float) -> list[str]:
    """One request. list_repo_files has no timeout, and retries for 23 s when there is no network."""
    found = huggingface_hub.model_info(repository, revision=revision, timeout=seconds).siblings
    return [file.rfilename for file in found or []]


def _with_sibling(refusal: BitStateError, repository: str) -> BitStateError:
    sibling = f"{_OTHER_FORM.sub('', repository)}-gguf"
    with suppress(Exception):  # as in download
        if _listing(sibling, None, LISTING_SECONDS):
            return BitStateError(f"{refusal} Its GGUFs are in {sibling}.")
    return refusal


def _has_ggufs(files: Iterable[str]) -> bool:
    return any(file.lower().endswith(".gguf") for file in files)


def _stem(file: str) -> str:
    """What the shards of one model have in common."""
    return shard[1] if (shard := SHARD.fullmatch(file)) else file[: -len(".gguf")]


def _has_tag(stem: str, tag: str) -> bool:
    return bool(re.search(rf"(?<![a-z0-9]){re.escape(tag)}(?![a-z0-9])", stem, re.IGNORECASE))


def _words(stem: str) -> set[str]:
    return set(re.split(r"[-_./]", stem.lower()))


def _plainest(stems: list[str]) -> str | None:
    """The one whose name the others only add words to, as X-PQ2_0-MTP-Q8_0 does to X-PQ2_0."""
    return next((a for a in stems if all(_words(a) < _words(b) for b in stems if b != a)), None)


def choose(repository: str, files: list[str], wanted: str | None) -> list[str]:
    """One model's shards. `wanted` is a file, a type or any other tag; the default is the first type that is there."""
    models = defaultdict(list)
    for file in sorted(file for file in files if file.lower().endswith(".gguf")):
        models[_stem(file)].append(file)
    listed = ", ".join(shards[0] for shards in models.values()) or "none"
    if wanted and wanted.lower().endswith(".gguf"):
        if wanted not in files:
            raise BitStateError(f"{repository} has no file {wanted}: choose from its GGUFs ({listed}).")
        return models[_stem(wanted)]
    tags = TAGS.get(wanted.upper(), (wanted,)) if wanted else [tag for own in TAGS.values() for tag in own]
    for tag in tags:
        if found := [stem for stem in models if _has_tag(stem, tag) and "mmproj" not in stem.lower()]:
            if not (plain := _plainest(found)):
                several = ", ".join(models[stem][0] for stem in found)
                raise BitStateError(f"{repository} has several {tag} models ({several}): write {repository}:FILE.gguf.")
            return models[plain]
    raise BitStateError(
        f"{repository} has no {wanted or format_names()} file (its GGUFs: {listed}): "
        f"choose another type, or write {repository}:FILE.gguf. `bitstate convert` takes ternary weights in F16."
    )


def _with_mtp_layer(plain: str, files: list[str]) -> list[str]:
    """The shards of the model whose name adds MTP to that file's, if there is one."""
    stems = {file: _stem(file) for file in sorted(files) if _has_ggufs([file])}
    twins = {stem for stem in stems.values() if _words(_stem(plain)) | {"mtp"} <= _words(stem)} - {_stem(plain)}
    return [file for file, stem in stems.items() if stem == _plainest(list(twins))]


def _can_be_served_with_drafts(model: Model) -> bool:
    context = Context(_ROOM_TOKENS, sequences=PROGRAMS[SERVER].slots, drafts=USUAL_DRAFTS, drafts_by_mtp=True)
    weights = sum(tensor.size for tensor in model.tensors.values())
    return model.has_mtp_layer and weights + context.memory(model) <= machine.free_memory()


def _projectors(files: list[str]) -> list[str]:
    """The one to use, if there is any."""
    found = sorted(file for file in files if "mmproj" in file.lower() and file.lower().endswith(".gguf"))
    return [*(file for tag in _PROJECTOR_TAGS for file in found if _has_tag(file, tag)), *found][:1]


def _require_ternary_tag(tag: str) -> None:
    """Before gigabytes are downloaded only to be refused."""
    known = [known for own in TAGS.values() for known in own]
    if not (tag.lower().endswith(".gguf") or any(_has_tag(tag, part) for part in (*known, "MTP"))):
        raise BitStateError(f"unknown type {tag!r}: choose from {', '.join(known)}, or name a file.")


@dataclass(frozen=True)
class HubName:
    repository: str
    wanted: str | None = None  # see choose
    revision: str | None = None

    def __str__(self) -> str:
        return f"{self.repository}@{self.revision}" if self.revision else self.repository

    def fetch(self, ternary: bool = True) -> Path:
        """The first shard, after getting them all; or a checkpoint's folder."""
        if self.wanted and ternary:
            _require_ternary_tag(self.wanted)
        files, cached, get = self._files()
        if not _has_ggufs(files):
            try:
                return self._checkpoint(files, cached, get)
            except BitStateError as refusal:
                raise _with_sibling(refusal, self.repository) from None
        names = choose(self.repository, files, self.wanted)
        if ternary and not cached >= set(names):
            if not self.wanted and self._is_better(twin := _with_mtp_layer(names[0], files), cached):
                log.info(f"taking {twin[0]}, whose MTP layer drafts: for the plain file, write {self}:{names[0]}")
                return get(twin)[0]
            preview.check_gguf(self.repository, self.revision, names)
        return get(names)[0]

    def _is_better(self, with_mtp_layer: list[str], cached: set[str]) -> bool:
        """Than the plain file, which has not been downloaded."""
        if not with_mtp_layer or _has_ggufs(cached - set(_projectors(list(cached)))):
            return bool(cached & set(with_mtp_layer))
        with suppress(BitStateError):  # the plain file may be sound all the same
            model = preview.check_gguf(self.repository, self.revision, with_mtp_layer)
            return model is not None and _can_be_served_with_drafts(model)
        return False

    def fetch_projector(self) -> Path | None:
        files, _, get = self._files()
        return next(iter(get(_projectors(files))), None)

    def _files(self) -> tuple[list[str], set[str], Getter]:
        """Those that can be had, those that were downloaded before, and the way to get some."""
        cached = _downloaded_before(self.repository, self.revision)
        try:
            files = _listing(self.repository, self.revision, LISTING_SECONDS_WITH_A_COPY if cached else LISTING_SECONDS)
        except Exception as error:
            if not cached:
                raise _unreachable(str(self), error) from None
            say_once(f"Hugging Face cannot be reached: using the files of {self} that were downloaded before", None)
            return list(cached), set(cached), lambda names: [cached[name] for name in names]

        def get(names: list[str]) -> list[Path]:
            if names:
                log.info(f"getting {', '.join(names)} from {self}")
            return [download(self.repository, name, self.revision) for name in names]

        return files, set(cached), get

    def _checkpoint(self, files: list[str], cached: set[str], get: Getter) -> Path:
        """The small files come first, since they may show that the rest would be of no use."""
        if CONFIG not in files or not {SINGLE, INDEX} & set(files):
            raise BitStateError(f"{self} has no GGUF, and no {CONFIG} with safetensors: use a repository that has.")
        if self.wanted:
            raise BitStateError(f"{self} is a checkpoint: leave out :{self.wanted}, or use `bitstate convert --type`.")
        config = read_config(get([CONFIG])[0], self.repository)
        small = get([CONFIG, *(name for name in files if name in (INDEX, ADAPTER) or tokenizer.is_read(name))])
        folder = small[0].parent
        shards = shard_names(folder / INDEX if SINGLE not in files else None)
        if missing := next((name for name in shards if name not in files), None):
            raise BitStateError(f"{missing[:80]} of {self} cannot be had: check the network and the repository.")
        if not cached >= set(shards):
            tokenizer.read_tokenizer(folder, config, self.repository)
            if not config.has_master_weights:
                preview.check_dense_weights(self.repository, self.revision, shards)
        get(shards)
        return folder
