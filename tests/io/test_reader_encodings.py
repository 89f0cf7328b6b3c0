"""Text files are decoded in the right encoding, or refused."""

import numpy as np
import pytest

from calibayes.io.reader import ScoreFile
from score_files import LABELS, NAMES, assert_is_the_data, csv, frame, read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("name", ["µm", "°C", "½", "§§", "É", "“€”"])
@pytest.mark.parametrize("plain_rows", [0, 5957, 20_000])  # the second ends near a block's end
def test_non_ascii_text_is_decoded_wherever_it_first_appears(encoding, name, plain_rows, write):
    text = "p,label,note\n" + "0.25,0,one\n" * plain_rows + f"0.75,1,{name * 9}\n"
    *_, last = ScoreFile(write(text.encode(encoding))).stream()[1]
    assert last.others["note"][-1].as_py() == name * 9


@pytest.mark.parametrize("encoding", ["cp1251", "shift_jis", "utf-16-be"])
def test_any_other_encoding_can_be_named(encoding, write):
    names = np.array(["кот", "пёс", "чиж"])
    scores = write(csv(frame(names, id=range(200))).encode(encoding))
    labels = write("\n".join(names[LABELS]).encode(encoding), "labels.txt")
    assert_is_the_data(read(scores, labels=labels, encoding=encoding), names)


def test_text_that_is_not_in_its_encoding_is_refused(write):
    mixed = (csv() + csv(header=False) * 20).encode() + csv(header=False).encode("cp1252")
    for options in ({}, {"encoding": "utf-8"}):
        with pytest.raises(
            ValueError, match=r"scores.csv: .* cannot be decoded as utf.8.*read\.encoding"
        ):
            read(write(mixed), **options)


def test_assuming_windows_1252_for_a_label_file_is_reported_in_a_note(write):
    labels = write("\n".join(NAMES[LABELS]).encode("cp1252"), "labels.txt")
    (file := ScoreFile(write(frame(id=range(200))), labels=labels)).read()
    assert "labels.txt: It is not UTF-8, and was read as Windows-1252: see `read." in file.notes()
