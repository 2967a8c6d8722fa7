"""The typed configuration, and the checks that run before any work."""
