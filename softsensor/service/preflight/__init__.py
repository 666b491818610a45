"""`softsensor check`: a configuration, tried against the plant before it is served."""
