"""The demo: a simulated furnace, through the embedded broker, local Ray and the real service."""

import json
import logging
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

import yaml
from kafka import KafkaConsumer, TopicPartition

from softsensor.demo.broker import Broker
from softsensor.demo.furnace import PERIOD, TAP_ROWS, TARGET, blast_furnace
from softsensor.demo.plant import HISTORY_ROWS, stretch, write_history
from softsensor.demo.player import Player, at_speed, checked, messages
from softsensor.demo.story import DAY, Story
from softsensor.demo.view import open_view
from softsensor.formats.config.schema import Config, load_config
from softsensor.scratch import temporary_folder
from softsensor.service.kafka.clients import open_consumer, reach
from softsensor.service.scorer import Parts, Service
from softsensor.service.state.store import open_store

ROWS_A_SECOND = 4 * TAP_ROWS
CHANGE_AFTER = 10
"""Seconds until the ore changes. It changes back and forth each minute after that."""
FRAME_SECONDS = 0.15
SENSOR = "silicon"
TOPICS = {"readings": "plant.readings", "labs": "plant.labs", "estimates": "plant.silicon"}


def run_demo(duration: float, metrics: str, seed: int, stop: threading.Event) -> None:
    """Returns when the plant has run for `duration` seconds, or `stop` is set."""
    rows, speed = max(round(duration * ROWS_A_SECOND), 1), ROWS_A_SECOND * PERIOD
    # The service refuses readings from the future, so this fast furnace runs in the past.
    start = (time.time() - rows * PERIOD) // DAY * DAY
    ore = range(CHANGE_AFTER * ROWS_A_SECOND, rows + HISTORY_ROWS, 60 * ROWS_A_SECOND)
    furnace = partial(blast_furnace, seed=seed, change=ore.start, campaign=ore.step, start=start)
    story = Story(start, start + (rows - 1) * PERIOD, speed, [start + row * PERIOD for row in ore])

    with ExitStack() as stack:
        folder = stack.enter_context(temporary_folder("demo"))
        broker = stack.enter_context(Broker())
        config = _configure(folder, broker, metrics)
        write_history(folder / "history.csv", furnace, until=0)
        sensor = config.sensors[SENSOR]
        feed = messages([(sensor, stretch(sensor, furnace, 0, rows))])
        player = stack.enter_context(closing(Player(broker.address, config.sensors, story.warn)))
        consumer = stack.enter_context(closing(open_consumer(reach(config.kafka)[0])))
        consumer.assign([TopicPartition(TOPICS[name], 0) for name in ("labs", "estimates")])
        for partition in consumer.assignment():
            consumer.seek(partition, 0)
        stack.enter_context(_warnings_to(story))
        draw = stack.enter_context(open_view(story, metrics))

        threads = stack.enter_context(ThreadPoolExecutor())
        stack.callback(stop.set)
        service = Service(config, parts=Parts(bar=story.training))
        jobs: list[Future[None]] = [threads.submit(service.run, stop)]
        while not story.over and not stop.is_set():
            for job in jobs:
                if job.done():
                    job.result()  # raises what stopped it
            if health := service.health.sensors.get(SENSOR):
                if len(jobs) == 1 and (service.health.ray_up or story.troubled):
                    jobs.append(threads.submit(player.play, feed, at_speed(speed, start), stop))
                if sum(health.status.retrains.values()) >= len(story.decisions):
                    story.take_decisions(open_store(config, SENSOR).decisions())
                story.take_health(health)
            _listen(consumer, story)
            draw()


def _listen(consumer: KafkaConsumer, story: Story) -> None:
    """Reads the topics as any other client would, until the next frame is due."""
    deadline = time.monotonic() + FRAME_SECONDS
    while (left := deadline - time.monotonic()) > 0:
        for partition, records in consumer.poll(1000 * left).items():
            take = story.take_lab if partition.topic == TOPICS["labs"] else story.take_estimate
            for record in records:
                take(json.loads(record.value))


def _configure(folder: Path, broker: Broker, metrics: str) -> Config:
    """Everything that is not named here has its default."""
    for topic in TOPICS.values():
        broker.create_topic(topic)
    settings = {
        "kafka": {"brokers": [broker.address]},
        "metrics": checked(metrics, "--metrics"),
        "sensors": {SENSOR: {"target": TARGET, "history": "history.csv", "topics": TOPICS}},
    }
    (folder / "demo.yaml").write_text(yaml.safe_dump(settings))
    return load_config(folder / "demo.yaml")


@contextmanager
def _warnings_to(story: Story) -> Iterator[None]:
    class Teller(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            story.warn(record.getMessage())

    logging.getLogger().addHandler(teller := Teller(logging.WARNING))
    try:
        yield
    finally:
        logging.getLogger().removeHandler(teller)
