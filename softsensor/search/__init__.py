"""Aquila and NSDE, as ask/tell optimisers over a batch evaluator."""
