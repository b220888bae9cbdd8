"""Peers: other people's builds of llama.cpp, which are raced and checked against, and never changed."""
