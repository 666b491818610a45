"""KELM, ELM, the ensemble and their tuning: arrays in, arrays out."""
