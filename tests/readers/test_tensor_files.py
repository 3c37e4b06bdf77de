"""Files that real torch and NumPy wrote, read without them."""

import os

import numpy as np
import pytest
import torch

from probeboard.core.errors import InputError
from probeboard.readers.places import Place
from probeboard.readers.tensors import load_tensor

DTYPES = "float64 float32 float16 bfloat16 float8_e4m3fn float8_e5m2 int64 int8 uint8 bool"
BASE = torch.arange(24.0).reshape(2, 3, 4) / 3
LAYOUTS = {
    "permuted": BASE.permute(2, 0, 1),
    "offset": BASE[1, :, ::2],
    "expanded": BASE[0, 0].expand(5, 4),
    "scalar": BASE[1, 1, 1],
    "empty": BASE[:0],
    "parameter": torch.nn.Parameter(BASE),
    "conjugate": torch.complex(BASE, BASE).conj(),
    "mapped": torch.linspace(0, 1, 100_000),
}


def load(path):
    return load_tensor(Place(path, path.name))


@pytest.mark.parametrize("dtype", DTYPES.split())
def test_every_dtype(tmp_path, dtype):
    saved = BASE.to(getattr(torch, dtype))
    torch.save(saved, tmp_path / "t.pt")
    loaded = load(tmp_path / "t.pt")
    assert loaded.dtype.name == dtype
    assert loaded.astype(np.float64).tolist() == saved.double().tolist()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout(tmp_path, layout):
    torch.save(LAYOUTS[layout], tmp_path / "t.pt")
    loaded = load(tmp_path / "t.pt")
    assert loaded.shape == LAYOUTS[layout].shape
    assert loaded.tolist() == LAYOUTS[layout].tolist()


@pytest.mark.parametrize("array", [BASE.numpy(), BASE.numpy().T, BASE.numpy().astype(">f2")])
def test_npy(tmp_path, array):
    np.save(tmp_path / "t.npy", array)
    assert load(tmp_path / "t.npy").tolist() == array.tolist()


def test_pickled_code_is_refused_and_not_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save(MakesAFolder(), tmp_path / "t.pt")
    np.save(tmp_path / "t.npy", np.array([MakesAFolder()]))
    with pytest.raises(InputError, match=r"t\.pt: .*pickled code is never run"):
        load(tmp_path / "t.pt")
    with pytest.raises(InputError, match=r"t\.npy: .*not numbers"):
        load(tmp_path / "t.npy")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["t.pt", "t.npy"])
def test_a_file_cut_anywhere_is_refused(tmp_path, name):
    path = tmp_path / name
    torch.save(BASE, path) if name == "t.pt" else np.save(path, BASE.numpy())
    whole = path.read_bytes()
    for length in range(0, len(whole), 7):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=name):
            load(path)


def test_a_flipped_bit_is_noticed(tmp_path):
    torch.save(BASE, tmp_path / "t.pt")
    content = bytearray((tmp_path / "t.pt").read_bytes())
    content[content.index(BASE.numpy().tobytes()) + 9] ^= 1
    (tmp_path / "t.pt").write_bytes(content)
    with pytest.raises(InputError, match="checksum"):
        load(tmp_path / "t.pt")
