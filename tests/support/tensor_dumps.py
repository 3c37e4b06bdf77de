"""A small pair of dumps with saved tensors, in which one element of one output is wrong."""

import numpy as np

from tests.support.dumps import call, tensor, write_dump

FAULTY_CALL, BAD_ELEMENT = "Torch.tanh.1.forward", (1, 70, 200)
_OPERATORS = ["Torch.tanh.0.forward", FAULTY_CALL, "Torch.tanh.2.forward"]


def write_tensor_pair(root, steps=2):
    """The folders `target` and `golden`."""
    for side in ("target", "golden"):
        for step in range(steps):
            value = np.random.default_rng(step).normal(size=(2, 96, 256)).astype(np.float32)
            folder = root / side / f"step{step}" / "rank0" / "dump_tensor_data"
            folder.mkdir(parents=True)
            records = {}
            for name in _OPERATORS:
                given, value = value, np.tanh(value)
                if side == "target" and name == FAULTY_CALL:
                    value[BAD_ELEMENT] = 50
                saved = {}
                for slot, array in ((f"{name}.input.0", given), (f"{name}.output.0", value)):
                    np.save(folder / f"{slot}.npy", array)
                    saved[slot] = tensor(array, data_name=f"{slot}.npy")
                taken, made = saved.values()
                records[name] = call([taken], made)
            write_dump(root / side, records, step)
    return root / "target", root / "golden"
