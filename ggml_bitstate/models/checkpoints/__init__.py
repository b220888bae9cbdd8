"""Hugging Face checkpoints, read as data alone: nothing in one is unpickled or run."""
