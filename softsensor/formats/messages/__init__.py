"""Kafka messages: readings and lab results in, estimates out."""
