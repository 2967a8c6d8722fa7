"""The stages of a job: each a frozen spec that fills an empty folder."""
