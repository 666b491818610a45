import os
import socket
import subprocess
import sys

import pytest

from softsensor.cluster.evaluators import open_workers
from softsensor.cluster.node import LOG_FILES, prune
from softsensor.errors import SoftSensorError
from tests.clusters import NODE, alive, descendants, until
from tests.tracing import endpoints, outside, run_traced

# Ray treats 127.0.0.2 as it does any outer address, so this takes the path of a real cluster.
JOIN = """
import os
import pytest
from softsensor.cluster.evaluators import open_workers
from softsensor.errors import SoftSensorError
from tests.clusters import ray_cluster

with ray_cluster(2, host="127.0.0.2") as cluster:
    with open_workers(cluster.address) as workers, workers.share(abs) as evaluate:
        assert evaluate([-1, -2]) == [1, 2]
    os.environ["RAY_AUTH_TOKEN"] = "another"
    with pytest.raises(SoftSensorError, match="token is missing or wrong"):
        open_workers(cluster.address).__enter__()
assert [process.returncode for process in cluster.processes] == [0, 0]
"""


def test_a_cluster_needs_its_token_contacts_nothing_else_and_leaves_no_file(tmp_path, pytestconfig):
    home = tmp_path / "home"
    home.mkdir()
    environment = os.environ | {"HOME": str(home), "TMPDIR": str(home)}
    command = [sys.executable, "-c", JOIN]
    run_traced(command, tmp_path / "trace", env=environment, cwd=pytestconfig.rootpath)
    found = endpoints((tmp_path / "trace").read_text())
    contacts = {endpoint for endpoint in found if endpoint[0] != "bind"}
    assert "127.0.0.2" in {str(ip) for _, ip, _ in contacts}
    assert not outside(contacts)
    assert not list(home.iterdir())


def test_the_tracer_recognises_outside_addresses():
    trace = """
    7 connect(3, {sa_family=AF_INET, sin_port=htons(80), sin_addr=inet_addr("192.0.2.1")}, 16) = 0
    7 connect(3, {sa_family=AF_INET, sin_port=htons(53), sin_addr=inet_addr("127.0.0.1")}, 16) = 0
    7 bind(3, {sa_family=AF_INET6, sin6_port=htons(1), inet_pton(AF_INET6, "::", &a)}, 28) = 0
    7 bind(3, {sin6_port=htons(2), inet_pton(AF_INET6, "::ffff:127.0.0.1", &a)}, 28) = 0
    """
    assert len(endpoints(trace)) == 4
    assert {port for _, _, port in outside(endpoints(trace))} == {80, 53, 1}


@pytest.mark.parametrize("address", ["auto", "ray://127.0.0.1:10001", "127.0.0.1:port", ":6379"])
def test_an_address_of_another_kind_is_refused(address):
    with pytest.raises(SoftSensorError, match="HOST:PORT"), open_workers(address):
        pass


def test_a_head_that_is_not_running_is_reported():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(SoftSensorError, match=f"reach Ray at {address}"), open_workers(address):
            pass


def test_a_head_refuses_a_taken_port_and_to_run_without_a_token(tmp_path):
    def complaint(port):
        environment = {k: v for k, v in os.environ.items() if not k.startswith("RAY_AUTH")}
        environment["HOME"] = str(tmp_path)
        done = subprocess.run(
            [*NODE, f"--port={port}"], env=environment, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 1
        return done.stderr

    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot listen on 127.0.0.1" in complaint(taken.getsockname()[1])
    assert "set RAY_AUTH_TOKEN" in complaint(0)


def test_only_the_latest_logs_are_kept(tmp_path):
    for number in range(LOG_FILES + 20):
        (tmp_path / str(number)).touch()
        os.utime(tmp_path / str(number), (number, number))
    prune(tmp_path)
    assert sorted(int(file.name) for file in tmp_path.iterdir()) == list(range(20, LOG_FILES + 20))


PRIVATE = """
import os, pathlib, tempfile
from softsensor.cluster.evaluators import open_workers

def import_path(_):
    import sys
    return sys.path

with open_workers("local") as workers, workers.share(import_path) as evaluate:
    (folder,) = pathlib.Path(tempfile.gettempdir()).iterdir()
    assert folder.stat().st_mode & 0o777 == 0o700
    import ray
    paths = ray.get(ray.remote(num_cpus=0)(import_path).remote(None))
    assert not [path for path in paths if path.startswith((str(folder), os.getcwd()))], paths
"""


def test_rays_folder_is_private_and_one_that_a_kill_left_is_removed(tmp_path):
    (home := tmp_path / "home").mkdir()
    environment = os.environ | {"HOME": str(home), "TMPDIR": str(home), "RAY_AUTH_TOKEN": "secret"}
    with subprocess.Popen([*NODE, "--port=0"], stdout=subprocess.PIPE, env=environment) as node:
        try:
            assert b"address" in node.stdout.readline()
            started = descendants(pid=node.pid)
        finally:
            node.kill()
    until(lambda: not any(map(alive, started)))
    assert [folder.stat().st_mode & 0o777 for folder in home.iterdir()] == [0o700]
    command = [sys.executable, "-c", PRIVATE]
    subprocess.run(command, env=environment, cwd=home, umask=0, check=True, timeout=300)
    assert not list(home.iterdir())
