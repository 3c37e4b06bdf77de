"""Small runs for the tests of answers, histories and rank checks."""

import numpy as np

from tests.support.dumps import call, tensor, write_dump

VALUES = np.linspace(-1, 2, 64)


def write_model(root, factor=1.0, step=0, rank=0, **extra):
    """Two modules, of which the second scales its output by `factor`."""
    hidden, output = tensor(2 * VALUES), tensor(3 * factor * VALUES)
    records = {
        "Module.layers.1.Linear.forward.0": call([tensor(VALUES)], hidden),
        "Module.layers.10.Linear.forward.0": call([hidden], output),
    }
    return write_dump(root, records | extra, step, rank)


def write_ranks(root, factors, ranks=4, steps=3, spoilt=None):
    """`factors` are by step and rank. At `spoilt`, an all-gather delivers slightly wrong values."""
    for step in range(steps):
        for rank in range(ranks):
            delivered = tensor(VALUES * (1.0001 if (step, rank) == spoilt else 1))
            exchanges = {
                f"Distributed.all_gather.{n}.forward": call([tensor(VALUES)], output)
                for n, output in enumerate((tensor(VALUES), delivered))
            }
            factor = factors.get((step, rank), 1 + rank / 20)
            write_model(root, factor, step, rank, **exchanges)
    return root


def pinned(server, path, project, name="golden"):
    run = server.client.upload(path, name, project=project)
    server.http.patch(f"/api/v1/runs/{run['id']}", json={"pinned": True}).raise_for_status()
    return run


def judged(server, path, name=None, project=None):
    return server.client.judged(server.client.upload(path, name, project=project))


def verdicts(run):
    return [(one["kind"], one["result"]["verdict"]) for one in run["answers"]]
