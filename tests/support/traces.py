"""Looks into what a reader made of a path."""

from probeboard.readers import find_dump


def trace_of(path):
    (snapshot,) = find_dump(path).snapshots
    return snapshot.read()


def slot_names(trace):
    return [trace.slot_name(slot) for slot in range(len(trace.slots))]


def tensors_of(trace):
    """The values of every tensor whose statistics could be worked out, by slot name."""
    slots = zip(slot_names(trace), trace.slots.location, trace.slots.known[:, 0], strict=True)
    return {
        name: trace.tensors.load(location).astype(float).tolist()
        for name, location, is_known in slots
        if is_known
    }


def culprits(result):
    return [(suspect["module"], suspect["kind"]) for suspect in result["suspects"]]
