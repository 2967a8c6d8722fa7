"""The paper's tables and figures from sweeps' folders, beside the published values."""
