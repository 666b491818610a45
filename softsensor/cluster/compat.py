"""Every use of Ray's internals. Check each one before allowing another version of Ray."""

import logging
import os
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from typing import Any, NamedTuple

from softsensor.errors import SoftSensorError

OBJECT_STORE_BYTES = 256 * 2**20  # what does not fit goes to the node's folder
_INNER = "ray"  # Ray opens its folders to all users, so they lie inside one that is closed to them
_ENVIRONMENT = {
    # Despite its name, this acts on Linux too: Ray never probes the network for its own address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_ROTATION_MAX_BYTES": str(2**20),
    "RAY_ROTATION_BACKUP_COUNT": "1",
    # Nothing reads these records, and they would grow in the head's memory.
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_event_stats": "0",
    "RAY_worker_niceness": "0",  # a private node lowers its own priority as a whole
    # Evaluators reuse their kernel matrices' memory. Fresh pages are slow, more so side by side.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(512 * 2**20),
}


def _silence_ray() -> None:
    """Import Ray so that it keeps to itself, in this process and in those that it starts."""
    os.environ.update(_ENVIRONMENT)
    from ray._private import ray_constants

    ray_constants.ENABLE_RAY_CLUSTER = False  # in case it had been imported before


def start_driver(address: str, folder: Path) -> None:
    """Attach this process to the node in `folder`, with the token now in the environment."""
    _silence_ray()
    import ray
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    AuthenticationTokenLoader.instance().reset_cache()
    # Workers import from the driver's current folder, on every machine. They trust this one anyway.
    with chdir(Path(os.__file__).parent):
        inner = str(folder / _INNER)
        ray.init(address, _temp_dir=inner, log_to_driver=False, logging_level=logging.ERROR)


class RunningNode(NamedTuple):
    address: str  # its head's
    logs: Path
    dead_processes: Callable[[], list[tuple[str, Any]]]  # each with its name first


def start_node(
    folder: Path, address: str | None, ip: str, port: int, cpus: int | None
) -> RunningNode:
    """A worker of the head at `address`, or without one a head on `port`."""
    _silence_ray()
    from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
    from ray._private.node import Node
    from ray._private.parameter import RayParams
    from ray.exceptions import AuthenticationError

    class QuietNode(Node):
        def start_api_server(self, **_: Any) -> None:
            """Nothing. Even with no dashboard, that is the process which contacts the outside."""

    logging.getLogger("ray").setLevel(logging.ERROR)
    settings = RayParams(
        gcs_address=address,
        gcs_server_port=None if address else port,
        node_ip_address=ip,
        num_cpus=cpus,
        num_gpus=0,
        resources={"TPU": 0},  # looking for one asks a metadata service
        object_store_memory=OBJECT_STORE_BYTES,
        include_dashboard=False,
        include_log_monitor=False,  # type: ignore[arg-type]
        no_monitor=True,
        temp_dir=str(folder / _INNER),
        # Ray's own names for these overrun the length of a socket's path.
        plasma_store_socket_name=str(folder / _INNER / "s"),
        raylet_socket_name=str(folder / _INNER / "r"),
    )
    try:
        ensure_token_if_auth_enabled(create_token_if_missing=False)
        node: Any = QuietNode(settings, head=not address, shutdown_at_exit=False, spawn_reaper=True)
    except AuthenticationError as error:
        raise SoftSensorError(
            "Ray's token is missing or wrong; set RAY_AUTH_TOKEN to the same secret for the head, "
            "each worker and softsensor"
        ) from error
    return RunningNode(node.gcs_address, Path(node.get_logs_dir_path()), node.dead_processes)
