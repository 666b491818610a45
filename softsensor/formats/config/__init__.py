"""Settings, from a YAML file, a command line or Python."""
