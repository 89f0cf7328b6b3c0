import pandas as pd
import pytest

from score_files import csv


@pytest.fixture
def write(tmp_path):
    def write(content, name="scores.csv"):
        path = tmp_path / name
        if isinstance(content, pd.DataFrame):
            content = csv(content)
        if callable(content):
            content(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write
