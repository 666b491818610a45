"""Work on tables, with no service: `SoftSensor`, its backtest and report, and `init`."""
