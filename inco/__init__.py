"""InCo-DPO: a strong model opens each response, the policy continues, and DPO trains on pairs."""
