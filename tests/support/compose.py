"""The services of docker-compose.yml, run as processes on loopback."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import yaml

from probeboard.client import Client
from tests.support.server import Server, free_port, wait_for

FILE = Path(__file__).parents[2] / "docker-compose.yml"
SERVICES = yaml.safe_load(FILE.read_text())["services"]


class Deployment:
    """Only addresses, ports and the data folder differ from what the containers would get."""

    def __init__(self, stack, postgres, data, environment):
        self._stack, self._password = stack, postgres.password
        self._ports = {port: free_port() for port in ("8000", "8786", "8787")}
        self._ports["5432"] = postgres.port
        programs = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        self._base = {**os.environ, **environment, "PATH": programs, "PROBEBOARD_DATA": str(data)}
        self._data = data
        self.scheduler = f"tcp://127.0.0.1:{self._ports['8786']}"

    def start(self, name, **options):
        """Returns once the service's own health check passes."""
        service = SERVICES[name]
        self._ports["8790"] = free_port()
        process = subprocess.Popen(
            [*map(self._local, service["command"])], env=self._environment(service), **options
        )
        self._stack.enter_context(process)
        self._stack.callback(process.terminate)
        check = [*map(self._local, service["healthcheck"]["test"][1:])]

        def is_healthy():
            assert process.poll() is None
            return not subprocess.run(check, env=self._base, capture_output=True).returncode

        wait_for(is_healthy)
        return process

    def start_server(self):
        process = self.start("server", stdout=subprocess.PIPE, text=True)
        url, token = process.stdout.readline().split()[3], process.stdout.readline().split()[-1]
        http = self._stack.enter_context(httpx.Client(base_url=url, trust_env=False))
        return Server(url, self._data, process, Client(url, token), http)

    def _environment(self, service):
        given = service["environment"].items()
        return {**self._base, **{name: self._local(value) for name, value in given}}

    def _local(self, text):
        text = re.sub(r"0\.0\.0\.0|(?<=@)postgres(?=:)|(?<=//)scheduler(?=:)", "127.0.0.1", text)
        text = re.sub(r"\b\d{4}\b", lambda port: str(self._ports[port[0]]), text)
        return re.sub(r"\$\{POSTGRES_PASSWORD.*}", self._password, text)


@contextmanager
def deployment(postgres, data, environment):
    with ExitStack() as stack:
        postgres.new_database("probeboard")
        yield Deployment(stack, postgres, data, environment)
