"""Checks on the input tags, and what stands in for a reading that fails them."""
