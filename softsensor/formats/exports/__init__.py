"""A table's columns, read as a sensor's rows and lab results; and estimates as a table."""
