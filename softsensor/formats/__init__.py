"""Tables, messages, configuration and model files, to and from the sensor's types."""
