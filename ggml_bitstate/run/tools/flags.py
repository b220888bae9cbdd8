"""The flags of llama.cpp's programs that we read or set, with their other spellings."""

from dataclasses import dataclass

FALSE = ("0", "false", "off", "disabled")
FREE_TEXT = ("-p", "--prompt", "-sys", "--system-prompt", "-r", "--reverse-prompt", "--in-prefix", "--in-suffix")


@dataclass(frozen=True)
class Option:
    flags: tuple[str, ...]
    variables: tuple[str, ...] = ()

    @property
    def keys(self) -> tuple[str, ...]:
        """Its names in an INI file."""
        return (*(flag.lstrip("-") for flag in self.flags), *self.variables)


MODEL = Option(("-m", "--model"), ("LLAMA_ARG_MODEL",))
SHARDS = Option(("--shard", "--ple"), ("LLAMA_ARG_SHARD",))
REPOSITORY = Option(("-hf", "-hfr", "--hf-repo"), ("LLAMA_ARG_HF_REPO",))
REPOSITORY_FILE = Option(("-hff", "--hf-file"), ("LLAMA_ARG_HF_FILE",))
HUB_TOKEN = Option(("-hft", "--hf-token"))
OFFLINE = Option(("--offline",))
DOWNLOAD = Option(("-mu", "--model-url", "-dr", "--docker-repo"), ("LLAMA_ARG_MODEL_URL", "LLAMA_ARG_DOCKER_REPO"))
DRAFT = Option(("-md", "--model-draft", "--spec-draft-model"), ("LLAMA_ARG_SPEC_DRAFT_MODEL", "LLAMA_ARG_MODEL_DRAFT"))
DRAFT_REPOSITORY = Option(
    ("-hfd", "-hfrd", "--hf-repo-draft", "--spec-draft-hf"), ("LLAMA_ARG_SPEC_DRAFT_HF_REPO", "LLAMA_ARG_HFD_REPO")
)
PROJECTOR = Option(("-mm", "--mmproj"), ("LLAMA_ARG_MMPROJ",))
FIND_PROJECTOR = Option(("--mmproj-auto",), ("LLAMA_ARG_MMPROJ_AUTO",))
NO_PROJECTOR = Option(("--no-mmproj", "--no-mmproj-auto"), ("LLAMA_ARG_NO_MMPROJ_AUTO",))
ADAPTERS = Option(("--lora",))
SCALED_ADAPTERS = Option(("--lora-scaled",))
KEY_OVERRIDES = Option(("--override-kv",))
MODELS_FOLDER = Option(("--models-dir",), ("LLAMA_ARG_MODELS_DIR",))
PRESETS = Option(("--models-preset",), ("LLAMA_ARG_MODELS_PRESET",))
THREADS = Option(("-t", "--threads"), ("LLAMA_ARG_THREADS",))
CONTEXT = Option(("-c", "--ctx-size"), ("LLAMA_ARG_CTX_SIZE",))
PARALLEL = Option(("-np", "--parallel"), ("LLAMA_ARG_N_PARALLEL",))
SHARED_CONTEXT = Option(("--kv-unified", "--no-kv-unified"), ("LLAMA_ARG_KV_UNIFIED", "LLAMA_ARG_NO_KV_UNIFIED"))
PROMPT_CACHE = Option(("-cram", "--cache-ram"), ("LLAMA_ARG_CACHE_RAM",))
CHECKPOINTS = Option(("-ctxcp", "--ctx-checkpoints", "--swa-checkpoints"), ("LLAMA_ARG_CTX_CHECKPOINTS",))
BATCH = Option(("-b", "--batch-size"), ("LLAMA_ARG_BATCH",))
MICRO_BATCH = Option(("-ub", "--ubatch-size"), ("LLAMA_ARG_UBATCH",))
EMBEDDINGS = Option(("--embedding", "--embeddings"), ("LLAMA_ARG_EMBEDDINGS",))
POOLING = Option(("--pooling",), ("LLAMA_ARG_POOLING",))
KEY_TYPE = Option(("-ctk", "--cache-type-k"), ("LLAMA_ARG_CACHE_TYPE_K",))
VALUE_TYPE = Option(("-ctv", "--cache-type-v"), ("LLAMA_ARG_CACHE_TYPE_V",))
REPACK = Option(("--repack",), ("LLAMA_ARG_REPACK",))
NO_REPACK = Option(("-nr", "--no-repack"), ("LLAMA_ARG_NO_REPACK",))
SPECULATION = Option(("--spec-type",), ("LLAMA_ARG_SPEC_TYPE",))
DRAFTED_TOKENS = Option(("--spec-draft-n-max",), ("LLAMA_ARG_SPEC_DRAFT_N_MAX",))
USUAL_SPECULATION = Option(("--spec-default",))
LOOKED_UP_TOKENS = Option(("--spec-ngram-simple-size-m",))
PROMPT_FILE = Option(("-f", "--file"))
KEY_FILE = Option(("--api-key-file",), ("LLAMA_ARG_API_KEY_FILE",))
TEXT_FILES = (
    PROMPT_FILE,
    Option(("-sysf", "--system-prompt-file")),
    Option(("--grammar-file",)),
    Option(("-jf", "--json-schema-file")),
    Option(("--chat-template-file",), ("LLAMA_ARG_CHAT_TEMPLATE_FILE",)),
    KEY_FILE,
)
TEMPLATE = Option(
    ("--chat-template", "--chat-template-file"), ("LLAMA_ARG_CHAT_TEMPLATE", "LLAMA_ARG_CHAT_TEMPLATE_FILE")
)
ALIAS = Option(("-a", "--alias"), ("LLAMA_ARG_ALIAS",))
HOST = Option(("--host",), ("LLAMA_ARG_HOST",))
PORT = Option(("--port",), ("LLAMA_ARG_PORT",))
REUSE_PORT = Option(("--reuse-port",))
PAGE_FOLDER = Option(("--path",), ("LLAMA_ARG_STATIC_PATH",))
PAGE = Option(("--ui", "--webui"), ("LLAMA_ARG_UI",))
NO_PAGE = Option(("--no-ui", "--no-webui"), ("LLAMA_ARG_NO_UI",))
VERBOSITY = Option(("-lv", "--verbosity", "--log-verbosity"), ("LLAMA_ARG_LOG_VERBOSITY",))
MORE_LOG = Option(("-v", "--verbose", "--log-verbose", "--log-file"), ("LLAMA_ARG_LOG_FILE",))
BENCH_PROMPT = Option(("-p", "--n-prompt"))
BENCH_GENERATED = Option(("-n", "--n-gen"))
BENCH_BOTH = Option(("-pg",))
BENCH_DEPTH = Option(("-d", "--n-depth"))


REASONING = Option(("-rea", "--reasoning"), ("LLAMA_ARG_REASONING",))
REASONING_BUDGET = Option(("--reasoning-budget",), ("LLAMA_ARG_THINK_BUDGET",))
TEMPLATE_ARGUMENTS = Option(("--chat-template-kwargs",), ("LLAMA_ARG_CHAT_TEMPLATE_KWARGS",))
SAMPLING = {  # by their fields in a request
    "temperature": Option(("--temp", "--temperature"), ("LLAMA_ARG_TEMPERATURE",)),
    "top_p": Option(("--top-p",), ("LLAMA_ARG_TOP_P",)),
    "top_k": Option(("--top-k",), ("LLAMA_ARG_TOP_K",)),
    "min_p": Option(("--min-p",), ("LLAMA_ARG_MIN_P",)),
    "presence_penalty": Option(("--presence-penalty",), ("LLAMA_ARG_PRESENCE_PENALTY",)),
}
