"""All use of kafka-python."""
