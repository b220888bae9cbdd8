"""Models from Hugging Face."""

import re
from pathlib import Path

import huggingface_hub

from ..errors import BitStateError, say
from ..reference.blocks import FORMATS, format_named
from .model import SHARD

_STAND_INS = "To go on without it, use a stand-in: `demo` (trained) or `shape:bonsai2-2b` (random weights, for speed)."


def _unreachable(repository: str, error: Exception) -> BitStateError:
    status = getattr(
        getattr(error, "response", None) or getattr(error.__cause__, "response", None), "status_code", None
    )
    cause = f"HTTP {status}" if status else str(error).split("\n")[0].split(". ")[0] or type(error).__name__
    return BitStateError(
        f"could not get {repository} from Hugging Face ({cause}): check the name, the network and `hf auth login`, "
        f"or give the path of a file that you have. {_STAND_INS}"
    )


def download(repository: str, name: str) -> Path:
    try:
        return Path(str(huggingface_hub.hf_hub_download(repository, name)))
    except Exception as error:  # the HTTP client, and so the family of its errors, varies with the hub's version
        if getattr(error, "errno", None) == 28:
            raise
        raise _unreachable(repository, error) from None


def _list_files(repository: str) -> list[str]:
    try:
        return huggingface_hub.list_repo_files(repository)
    except Exception as error:
        try:
            folder = Path(str(huggingface_hub.snapshot_download(repository, local_files_only=True)))
        except Exception:
            raise _unreachable(repository, error) from None
        say(f"Hugging Face cannot be reached: using the files of {repository} that were downloaded before")
        return [path.relative_to(folder).as_posix() for path in folder.rglob("*.gguf")]


def choose(repository: str, files: list[str], type: str | None) -> list[str]:
    """One model's shards, of the type asked for or else the first of PQ2_0, PTQ1_0 and Q2_0 that is there."""
    models = sorted(name for name in files if name.lower().endswith(".gguf") and "mmproj" not in name.lower())
    for wanted in [format_named(type).name] if type else FORMATS:
        found = [name for name in models if re.search(rf"(?<![a-z0-9]){wanted}(?![a-z0-9])", name, re.IGNORECASE)]
        found = [name for name in found if "g64" in name] or found  # the other Q2_0 is the legacy layout
        if len({shard[1] if (shard := SHARD.fullmatch(name)) else name for name in found}) > 1:
            raise BitStateError(
                f"{repository} has several {wanted} models ({', '.join(found)}): download one yourself."
            )
        if found:
            return found
    raise BitStateError(
        f"{repository} has no {type or 'PQ2_0, PTQ1_0 or Q2_0'} file (its GGUFs: {', '.join(models) or 'none'}): "
        "choose another type or repository."
    )


def fetch(repository: str, type: str | None) -> Path:
    if type:
        format_named(type)
    names = choose(repository, _list_files(repository), type)
    say(f"getting {', '.join(names)} from {repository}")
    return [download(repository, name) for name in names][0]  # noqa: RUF015  (every shard is needed)
