"""Building llama.cpp, and driving it."""
