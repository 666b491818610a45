"""The commands as a user runs them, each a process, with Ray and a real Prometheus."""

import json
import re
import subprocess
import sys
from contextlib import suppress
from types import SimpleNamespace
from urllib.parse import urlencode

import pandas as pd
import yaml

from softsensor.demo.broker import CLIENT
from softsensor.demo.furnace import TAGS, TARGET, blast_furnace
from tests.brokers import read_topic
from tests.clusters import alive, descendants, until
from tests.deploy.processes import free_port, running
from tests.health import get
from tests.programs import need

SOFTSENSOR = [sys.executable, "-m", "softsensor"]


def play(folder, history, live, target):
    """Plays one file into a service trained on another. Returns estimates and scraped metrics."""
    metrics, web, prometheus = free_port(), free_port(), need("prometheus")
    job = {"job_name": "softsensor", "static_configs": [{"targets": [f"127.0.0.1:{metrics}"]}]}
    scraping = {"global": {"scrape_interval": "500ms"}, "scrape_configs": [job]}
    (folder / "prometheus.yml").write_text(yaml.safe_dump(scraping))
    scraper = [prometheus, "--config.file=prometheus.yml", "--storage.tsdb.path=series"]

    def query(expression):
        with suppress(ConnectionError):
            code, text = get(web, f"/api/v1/query?{urlencode({'query': expression})}")
            return json.loads(text)["data"]["result"] if code == 200 else None

    with (
        running([*SOFTSENSOR, "broker"], stdout=subprocess.PIPE, text=True) as broker,
        running([*scraper, f"--web.listen-address=127.0.0.1:{web}"], cwd=folder),
    ):
        address = re.search(r"127\.0\.0\.1:\d+", broker.stdout.readline())[0]
        topics = {"readings": "readings", "labs": "labs", "estimates": "estimates"}
        sensor = {"target": target, "history": str(history), "lab_delay": "1h", "topics": topics}
        where = {"kafka": {"brokers": [address]}, "metrics": f"127.0.0.1:{metrics}"}
        config = folder / "softsensor.yaml"
        config.write_text(yaml.safe_dump(where | {"sensors": {"silicon": sensor}}))
        subprocess.run([*SOFTSENSOR, "publish", config, live, "--broker", address], check=True)
        with running([*SOFTSENSOR, "serve", config]) as serve:
            judged = "sum(softsensor_retrain_duration_seconds)"
            judged += ' and sum(softsensor_retrains_total{outcome="failed"}) == 0'
            done = f"{judged} and sum(softsensor_consumer_lag) == 0"
            until(lambda: serve.poll() is not None or query(done), 300)
            scraped, children = query('{sensor="silicon"}'), descendants(pid=serve.pid)
            assert descendants("ray::RetrainerActor", serve.pid)
            serve.terminate()
            assert serve.wait(60) == 0
        assert not any(map(alive, children))
        records = read_topic(SimpleNamespace(address=address, client=CLIENT), "estimates")
    assert {record.key for record in records} == {b"silicon"}
    return pd.DataFrame(json.loads(record.value) for record in records), scraped


def test_a_file_played_through_the_service(tmp_path):
    table = blast_furnace(1200)
    table[:600].to_csv(tmp_path / "history.csv", index=False)
    table[600:].to_csv(tmp_path / "live.csv", index=False)
    estimates, scraped = play(tmp_path, tmp_path / "history.csv", tmp_path / "live.csv", TARGET)

    assert pd.to_datetime(estimates["time"]).tolist() == table["time"][600:].tolist()
    errors = (estimates["estimate"] - table[TARGET][600:].to_numpy()).dropna()
    assert estimates["estimate"].notna().all() and errors.std() < table[TARGET].std()
    names = {series["metric"]["__name__"].removeprefix("softsensor_") for series in scraped}
    assert names >= {"estimate", "error_rmse", "error_mae", "error_bias", "hit_rate", "lab_results"}
    drifting = (s["metric"] for s in scraped if s["metric"]["__name__"] == "softsensor_drift_score")
    assert {labels["tag"] for labels in drifting} == set(TAGS)
