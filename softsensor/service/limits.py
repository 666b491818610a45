"""The service's bounds on time and memory. These are no user's settings."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    """Times are seconds on the wall clock."""

    # How often each sensor's status, silence and commands are looked at.
    round: float = 0.5
    # How long a stop waits for Kafka to take the last estimates.
    drain: float = 10.0
    # How long a start waits for a sensor's lock. A command holds it for a moment if no scorer runs.
    claim: float = 3.0
    # After this long without readings, a stream is silent. None: three of its row spacings.
    silence: float | None = None
    # After this long without an answer, the brokers are down, or a partition is stuck.
    broker_down: float = 10.0
    # After this long without an acknowledgement, the scorer is not ready.
    producer_stuck: float = 30.0
    # Nothing waits longer than this for a dead letter.
    dead_letter: float = 5.0
    # The most records of one partition that are decoded at once.
    batch_records: int = 2048
    # For all sensors, and a tenth of it for one. Partitions that run further ahead are paused.
    waiting_readings: int = 2_000_000
    # The producer's own buffer has no limit, so reading stops while this much is unacknowledged.
    unacknowledged_bytes: int = 6 * 2**20
    # For all sensors' factorisations. Those dropped are rebuilt by their next lab result.
    factor_bytes: int = 256 * 2**20
