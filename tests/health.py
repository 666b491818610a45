"""A healthy sensor's records, and a look at a port on loopback."""

from contextlib import closing
from dataclasses import replace
from http.client import HTTPConnection

from softsensor.sensor.records import Quality, Status
from softsensor.service.metrics import Health, SensorHealth

STATUS = Status(
    time=1_000_000.0,
    period=60.0,
    estimate=0.47,
    lower=0.39,
    upper=0.56,
    quality=Quality.GOOD,
    reasons=(),
    running=True,
    estimates={"good": 10},
    retrains={"promoted": 1},
    lab_results=120,
    suspect_lab_results=0,
    last_lab=0.48,
    last_lab_time=996_400.0,
    lab_overdue=False,
    rmse=0.05,
    mae=0.04,
    bias=-0.01,
    hit_rate=0.8,
    coverage=0.9,
    last_lab_rmse=0.08,
    drift={"coal_rate": 0.2},
    residual_drift=0.1,
    faults={},
    model=2,
    model_time=900_000.0,
    waiting=None,
    frozen=False,
    tolerance=0.06,
    compared=30,
)


def health(**changes):
    sensor = SensorHealth(
        status=STATUS,
        rejected={"not_json": 0},
        lag=0,
        silent=False,
        gaps=0,
        retraining=False,
        retrain_seconds=12.0,
    )
    return Health({"silicon": replace(sensor, **changes)}, broker_up=True, ray_up=True, ready=True)


def get(port, path):
    """The status code and the text."""
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()
