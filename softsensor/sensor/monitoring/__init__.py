"""How well the sensor does against the lab, and the intervals and quality that follow."""
