"""The simulated plant, embedded broker, file player and live view."""
