"""Starting or joining Ray, and the evaluator and retrainer actors."""
