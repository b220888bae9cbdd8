"""How codes are stored in a block's bytes. Each module has `decode` and `encode`, and formats.def names it."""
