"""Running a command where there is no network but loopback, and seeing what it asks for."""

import re
import subprocess
from ipaddress import ip_address

from tests.programs import need

_CALL = re.compile(r'(\w+)\(.*?sin6?_port=htons\((\d+)\).*?(?:inet_addr\(|AF_INET6, )"([^"]+)"')


def traced(command, log):
    """The command, wrapped. It ends only once every process that it started has ended."""
    calls = "trace=bind,connect,sendto,sendmsg,sendmmsg"
    return [
        *(need("unshare"), "--map-root-user", "--net"),
        *("sh", "-c", f'{need("ip")} link set lo up && exec "$@"', "sh"),
        *(need("strace"), "-f", "-qq", "--seccomp-bpf", "-e", calls, "-s0", "-o", log),
        *command,
    ]


def run_traced(command, log, **options):
    done = subprocess.run(
        traced(command, log), capture_output=True, text=True, timeout=300, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def endpoints(trace):
    """(system call, IP, port) for each internet address in a trace."""
    found = {(call, ip_address(ip), int(port)) for call, port, ip in _CALL.findall(trace)}
    return {(call, getattr(ip, "ipv4_mapped", None) or ip, port) for call, ip, port in found}


def outside(found):
    """Those that go beyond loopback, or to a name server."""
    return {(call, ip, port) for call, ip, port in found if not ip.is_loopback or port == 53}
