"""Rewards: what scores a response."""
