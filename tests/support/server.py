"""The server as a real process on loopback."""

import os
import re
import socket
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
    database: str | None = None

    def settled(self, path):
        """The run or analysis at that path, once its job has ended."""
        wait_for(lambda: self.client.get(path)["status"] not in ("queued", "running"))
        return self.client.get(path)


@contextmanager
def running_server(data, *flags, command="serve", database=None, env=None, launcher=(), log=None):
    arguments = [command, "--data", data, "--port", 0, *flags]
    arguments += ["--database", database] if database else []
    launch = [*launcher, sys.executable, "-m", "probeboard.cli", *map(str, arguments)]
    with subprocess.Popen(
        launch, stdout=subprocess.PIPE, stderr=log, text=True, env={**os.environ, **(env or {})}
    ) as process:
        try:
            url = re.search(r"http://\S+(?=/ )", process.stdout.readline())[0]
            with httpx.Client(base_url=url, timeout=120, trust_env=False) as http:
                http.get("/healthz").raise_for_status()
                yield Server(url, data, process, Client(url), http, database)
        finally:
            process.terminate()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition, seconds=120):
    deadline, pause = time.monotonic() + seconds, 0.02
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(pause)
        pause = min(1.2 * pause, 0.3)
    return outcome
