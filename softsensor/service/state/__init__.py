"""Each sensor's stored state, and where a sensor starts from."""
