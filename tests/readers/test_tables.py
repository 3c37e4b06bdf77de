"""One table, as spreadsheets around the world save it."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from probeboard.core.errors import InputError
from probeboard.readers.places import Place
from probeboard.readers.tables import read_rows, read_table
from probeboard.readers.text import decode

CLEAN = 'Op Name,Shape,Max Value\n卷积,"(6,8)",1234.5\nrelu,(16),-0.125\nsum,(),null\n'
EUROPEAN = "Op Name;Shape;Max Value\n卷积;(6,8);1.234,5\nrelu;(16);-0,125\nsum;();null\n"
SAVED = {
    "clean": CLEAN.encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a bom": CLEAN.encode("utf-16-le"),
    "gbk": CLEAN.encode("gbk"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "no final newline": CLEAN.strip().encode(),
    "semicolons and decimal commas": EUROPEAN.encode(),
    "tabs": EUROPEAN.replace(";", "\t").encode(),
    "commas in a heading": EUROPEAN.replace("Max Value", "Max Value;(0, 1]").encode(),
    "quoted decimal commas": CLEAN.replace("1234.5", '"1234,5"')
    .replace("-0.125", '"-0,125"')
    .encode(),
    "thousands": CLEAN.replace("1234.5", '"1,234.50"').encode(),
    "letter case": CLEAN.replace("Op Name", "OP_NAME").replace("Max Value", " max value").encode(),
    "blank rows": CLEAN.replace("\n", "\n,,\n\n").encode(),
    "title": f'sep=,\n"Statistics, step 3",,\n\n{CLEAN}'.encode(),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()).encode(),
    "header again": CLEAN.replace("relu", "Op Name,Shape,Max Value\nrelu").encode(),
}
REFUSED = {
    "the file is empty": b"",
    "workbook": b"PK\x03\x04...",
    "no header with the columns Max Value": b"Op Name,Shape\na,b\n",
    'line 2: "1,234" under Max Value may have a decimal comma': b"Op Name;Max Value\na;1,234\n",
    'line 3: "3-Jan" under Max Value is not a number': b"Op Name,Max Value\na,1\nb,3-Jan\n",
    "line 2 has 3 cells and the header has 2": b"Op Name,Max Value\na,0,5\n",
    "two columns named Max Value": b"Op Name,Max Value,max value\na,1,2\n",
}


def place_of(tmp_path, content):
    (tmp_path / "t.csv").write_bytes(content)
    return Place(tmp_path / "t.csv", "t.csv")


def table_of(tmp_path, content):
    return read_table(place_of(tmp_path, content), ("Op Name", "Max Value"))


@pytest.mark.parametrize("variant", SAVED)
def test_every_variant_reads_like_the_clean_file(tmp_path, variant):
    table = table_of(tmp_path, SAVED[variant])
    assert table.texts("Op Name") == ["卷积", "relu", "sum"]
    assert table.texts("Shape") == ["(6,8)", "(16)", "()"]
    assert table.numbers("Max Value") == [1234.5, -0.125, None]
    assert not table.gaps + table.warnings


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_read_names_its_cause(tmp_path, cause):
    with pytest.raises(InputError, match=rf"t\.csv: .*{cause}"):
        table_of(tmp_path, REFUSED[cause]).numbers("Max Value")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["café", "Größe", "José – 2"])
def test_a_western_name_keeps_every_letter(tmp_path, name, encoding):
    table = table_of(tmp_path, f"Max Value,Op Name\n1,{name}".encode(encoding))
    assert table.texts("Op Name") == [name]


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")))
def test_sound_utf8_is_never_taken_for_anything_else(text):
    assert decode(text.encode()) == text


def test_words_for_numbers(tmp_path):
    table = table_of(tmp_path, b"Op Name,Max Value\na,TRUE\nb,-inf\nc, Nan\t\nd,1E-03\ne,\n")
    true, low, nan, small, blank = table.numbers("Max Value")
    assert (true, low, small, blank) == (1, -math.inf, 0.001, None)
    assert math.isnan(nan)


def test_a_cut_off_row_is_a_gap(tmp_path):
    table = table_of(tmp_path, CLEAN[: CLEAN.index("(16)") + 2].encode())
    assert (len(table), table.gaps) == (1, ["t.csv: the file is cut off at line 3."])


@pytest.mark.parametrize("text", ["1.npy,a.b\n2.npy,c\n", "\ufeffnames\n1.npy;a.b;\n\n2.npy;c;\n"])
def test_rows_without_a_header(tmp_path, text):
    assert read_rows(place_of(tmp_path, text.encode()), 2) == [["1.npy", "a.b"], ["2.npy", "c"]]
