"""Per-image metrics."""
