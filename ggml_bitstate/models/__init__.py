"""Reading, checking, making and fetching GGUF models."""
