"""Sweeps: from a file of rows to Hydra's jobs, and from the jobs' results to a table and a page."""
