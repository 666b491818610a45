"""What a sensor remembers: rows, lab results, and which of those it learns from."""
