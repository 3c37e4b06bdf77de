"""The server as a real process on loopback."""

import re
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from probeboard.client import Client


@dataclass
class Server:
    url: str
    data: Path
    process: subprocess.Popen
    client: Client
    http: httpx.Client


@contextmanager
def running_server(data, *flags, command="serve"):
    arguments = [command, "--data", data, "--port", 0, *flags]
    launch = [sys.executable, "-m", "probeboard.cli", *map(str, arguments)]
    with subprocess.Popen(launch, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = re.search(r"http://[\d.:]+", process.stdout.readline())[0]
            with httpx.Client(base_url=url, timeout=120, trust_env=False) as http:
                http.get("/healthz").raise_for_status()
                yield Server(url, data, process, Client(url), http)
        finally:
            process.terminate()


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return outcome
