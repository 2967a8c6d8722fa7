"""Finding, loading and running transformers models."""
