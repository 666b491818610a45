"""Training, scoring and backtesting on files, and the report."""
