"""From a config to the job's stages, in order. No stage runs here."""
