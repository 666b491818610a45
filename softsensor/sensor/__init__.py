"""One soft sensor, with no I/O and no clock."""
