"""The sensor's model, on arrays: dead times, kernels in time, and learning one result at a time."""
