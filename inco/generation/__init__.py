"""Token ids in, token ids out: one protocol, served by vLLM or by PyTorch."""
