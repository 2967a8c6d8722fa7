"""Who judges a benchmark's answers: a server, a local model, a reward model or a classifier."""
