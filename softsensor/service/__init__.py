"""The Kafka loop, the state store and metrics."""
