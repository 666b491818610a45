"""Readings that come out of order and on several partitions, put into rows by their times."""
