"""llama.cpp at work: in a worker, as its own tools, and as `Llama`."""
