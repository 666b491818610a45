"""Scoring through Kafka: throughput beside plain consumers, latency, and 200 sensors at once.

Everything runs against the embedded broker, whose thread shares the machine with what is timed.
"""

import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import datetime
from pathlib import Path

import confluent_kafka
import msgspec
import numpy as np
import psutil
from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from river.forest import ARFRegressor
from sklearn.kernel_ridge import KernelRidge
from threadpoolctl import threadpool_limits

from benchmarks.line import Line
from benchmarks.stream_rig import LAB_EVERY, TAGS, Plant, producer, scorer
from softsensor.demo.broker import Broker
from softsensor.service.commands import Command, command

PARTITIONS = 8  # the broker keeps only 5 MiB of each
decode, encode = msgspec.json.decode, msgspec.json.encode


def c_consumer(broker, topic: str, partitions: int = 1) -> confluent_kafka.Consumer:
    consumer = confluent_kafka.Consumer(
        {
            "bootstrap.servers": broker.address,
            "group.id": "benchmark",
            "enable.auto.commit": False,
            "fetch.wait.max.ms": 2,
        }
    )
    consumer.assign([confluent_kafka.TopicPartition(topic, p, 0) for p in range(partitions)])
    return consumer


def our_rate(plant: Plant, broker, name: str, rows: int, layout: str) -> float:
    """Messages a second, from a backlog's start until the broker has 95% of its estimates."""
    messages, sender = plant.messages(rows, layout), producer(broker, 50)
    estimates = confluent_kafka.TopicPartition(f"{name}.estimates", 0)
    with (
        scorer(plant, broker, name, partitions=PARTITIONS, format=layout) as running,
        closing(c_consumer(broker, estimates.topic, 0)) as watcher,
    ):
        watcher.get_watermark_offsets(estimates)
        with running.stopped():
            for index, key, value in messages:
                partition = (TAGS.index(key.decode()) if key else index) % PARTITIONS
                sender.produce(f"{name}.readings.0", value, key, partition)
            for row in range(0, rows, LAB_EVERY):
                sender.produce(f"{name}.labs.0", plant.lab(row))
            sender.flush()
        began = time.perf_counter()
        while (done := watcher.get_watermark_offsets(estimates)[1]) < 0.95 * rows:
            if time.perf_counter() - began > 300:
                raise RuntimeError(f"only {done} estimates of {rows} came")
            time.sleep(0.01)
        return done * len(messages) / rows / (time.perf_counter() - began)


def python_rate(broker, topic: str, count: int, answer: Callable[[dict], dict] | None) -> float:
    """A tuned kafka-python loop that parses each message and, with `answer`, sends one."""
    common = {"bootstrap_servers": broker.address, "metrics_enabled": False, **broker.client}
    with (
        closing(KafkaConsumer(**common, max_poll_records=5000, fetch_max_wait_ms=10)) as consumer,
        closing(KafkaProducer(**common, linger_ms=10, batch_size=2**18)) as sender,
    ):
        consumer.assign(partitions := [TopicPartition(topic, p) for p in range(PARTITIONS)])
        for partition, offset in consumer.beginning_offsets(partitions).items():
            consumer.seek(partition, offset)
        sender.partitions_for("peer")
        began, done = time.perf_counter(), 0
        while done < count:
            for records in consumer.poll(100).values():
                done += len(records)
                for record in records:
                    message = decode(record.value)
                    if answer:
                        sender.send("peer", encode(answer(message)), partition=0)
        sender.flush()
        return done / (time.perf_counter() - began)


def river_rate(plant: Plant, broker, topic: str, count: int) -> float:
    forest, sender = ARFRegressor(seed=0), producer(broker, 10)
    for x, y in zip(*plant.examples, strict=True):
        forest.learn_one(dict(zip(TAGS, x.tolist(), strict=True)), y)
    with closing(c_consumer(broker, topic, PARTITIONS)) as consumer:
        consumer.poll(30)
        began, done = time.perf_counter(), 0
        while done < count:
            for record in consumer.consume(min(count - done, 500), 0.1):
                row, done = decode(record.value()), done + 1
                answer = {"time": row.pop("time"), "estimate": float(forest.predict_one(row))}
                sender.produce("peer", encode(answer), partition=0)
        sender.flush()
        return done / (time.perf_counter() - began)


def ratio(item: str, ours: float, peer: str, rate: float, goal: float | None) -> Line:
    met = goal is None or ours >= goal * rate
    wanted = f"at least {goal:g} times" if goal else "none"
    return Line(
        item, f"{ours:,.0f}/s", f"{peer}: {rate:,.0f}/s", f"{ours / rate:.2f} times", wanted, met
    )


def throughput(plant: Plant, broker, rows: int) -> Iterator[Line]:
    model = KernelRidge(kernel="rbf", gamma=1e-3).fit(*plant.examples)

    def kernel_ridge(row: dict) -> dict:
        return {"time": row["time"], "estimate": model.predict([[row[t] for t in TAGS]]).item()}

    item, topic = "Whole rows through Kafka", "rows.readings.0"
    ours = our_rate(plant, broker, "rows", rows, "rows")
    bare = python_rate(broker, topic, rows, lambda row: row)
    yield ratio(item, ours, "kafka-python, parse and forward", bare, 0.5)
    each = python_rate(broker, topic, rows // 10, kernel_ridge)
    yield ratio(item, ours, "KernelRidge for each message", each, 10)
    river = river_rate(plant, broker, topic, rows // 4)
    yield ratio(item, ours, "confluent-kafka with River's ARFRegressor", river, None)
    ours = our_rate(plant, broker, "tags", rows // 5, "ignition")
    bare = python_rate(broker, "tags.readings.0", rows // 5 * len(TAGS), None)
    yield ratio("Per-tag messages", ours, "kafka-python, consume and parse", bare, 0.5)


def paced(plant: Plant, broker, name: str, sensors: int, rows: int, rate: float):
    """Send each sensor `rate` rows a second. Returns when each was sent, and its latency."""
    messages, sender = plant.messages(rows), producer(broker, 5)
    sender.list_topics()
    sent, answers, total = np.zeros((rows, sensors)), [], rows * sensors
    with closing(c_consumer(broker, f"{name}.estimates")) as consumer:
        began, turn = time.time() + 1, 0
        deadline = began + rows / rate + 120
        while len(answers) < total:
            if time.time() > deadline:
                raise RuntimeError(f"only {len(answers)} estimates of {total} came")
            while turn < total and began + turn / (rate * sensors) <= time.time():
                (row, sensor), turn = divmod(turn, sensors), turn + 1
                sent[row, sensor] = time.time()
                sender.produce(f"{name}.readings.{sensor}", messages[row][2], partition=0)
                if (row + sensor * LAB_EVERY // sensors) % LAB_EVERY == 0:
                    sender.produce(f"{name}.labs.{sensor}", plant.lab(row), partition=0)
            records, now = consumer.consume(1000, 0.001), time.time()
            answers += [(now, r.value()) for r in records if b'"kind":"estimate"' in r.value()]
    sender.flush()
    latency = np.full_like(sent, np.inf)
    for received, value in answers:
        estimate = decode(value)
        row = round(datetime.fromisoformat(estimate["time"]).timestamp() - plant.rows.times[0])
        latency[row, int(estimate["sensor"][1:])] = received
    return sent, latency - sent


def latency(plant: Plant, broker, rows: int) -> Iterator[Line]:
    def line(item: str, seconds: np.ndarray, goal: int) -> Line:
        median, p99 = np.quantile(seconds, [0.5, 0.99]) * 1000
        result = f"p99 {p99:.0f} ms of {len(seconds):,} rows"
        return Line(item, f"median {median:.0f} ms", "", result, f"under {goal} ms", p99 < goal)

    with scorer(plant, broker, "quiet"):
        _, seconds = paced(plant, broker, "quiet", 1, rows, 1000)
    yield line("Latency at 1,000 rows a second", seconds.ravel(), 50)

    with scorer(plant, broker, "busy") as running:
        over, looks = threading.Event(), []

        def keep_retraining() -> None:
            while not over.wait(0.5):
                looks.append((time.time(), running.total("retraining")))
                if not looks[-1][1]:
                    command(running.config, "s0", Command("retrain"))

        (thread := threading.Thread(target=keep_retraining)).start()
        try:
            sent, seconds = paced(plant, broker, "busy", 1, rows, 1000)
        finally:
            over.set()
            thread.join()
    # A row counts if a retraining was seen just before or just after it, so swaps are included.
    during = np.interp(sent.ravel(), *np.transpose(looks)) > 0
    yield line("The same, while a retraining runs", seconds.ravel()[during], 100)


def fleet(plant: Plant, broker, sensors: int, rows: int) -> Line:
    with scorer(plant, broker, "fleet", sensors) as running:
        process, over, sizes = psutil.Process(running.process.pid), threading.Event(), []

        def watch() -> None:
            while not over.wait(0.2):
                sizes.append(process.memory_info().rss / 1e9)

        (thread := threading.Thread(target=watch)).start()
        before, began = sum(process.cpu_times()[:2]), time.time()
        try:
            _, seconds = paced(plant, broker, "fleet", sensors, rows, 1)
        finally:
            over.set()
            thread.join()
        load = (sum(process.cpu_times()[:2]) - before) / (time.time() - began)
    early, _, late = (np.median(third) for third in np.array_split(seconds, 3))
    return Line(
        f"{sensors} sensors, each at a row a second",
        f"median {early * 1000:.0f} ms at first, {late * 1000:.0f} ms at the end",
        "",
        f"worst {seconds.max():.1f} s; {max(sizes):.2f} GB and {load:.0%} of a core, without Ray",
        "no growing lag, under 2 GB",
        late < min(2 * early + 0.1, 1) and max(sizes) < 2,
    )


def measure(quick: bool) -> Iterator[Line]:
    lab_results, rows = (60, 4000) if quick else (1000, 59_000)
    with tempfile.TemporaryDirectory() as folder, Broker() as broker:
        plant = Plant(Path(folder), lab_results, rows)
        broker.create_topic("peer")
        with threadpool_limits(1, "blas"):
            yield from throughput(plant, broker, rows)
        yield from latency(plant, broker, 4000 if quick else 30_000)
        yield fleet(plant, broker, *((5, 3) if quick else (200, 240)))
