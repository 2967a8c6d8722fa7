"""Preference training on token ids, under DeepSpeed."""
