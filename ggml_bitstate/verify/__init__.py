"""A model in a child process, and the checks of a tree and of our ops that are made with it."""
