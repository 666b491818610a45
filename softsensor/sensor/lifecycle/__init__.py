"""A sensor's models: when one is trained, whether it is promoted, and which is in service."""
