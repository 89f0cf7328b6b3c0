"""A cost table is read by the names of its classes and axes, or refused."""

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import calibayes as cb
from calibayes.io.costs import read_costs

PROBS = pd.DataFrame({"fraud": [0.01, 0.3], "legit": [0.99, 0.7]})
BY_ACTION = pd.DataFrame({"legit": [0, 20], "fraud": [100, 0]}, index=["pay", "refuse"])
EXPECTED = {"pay": {"legit": 0, "fraud": 100}, "refuse": {"legit": 20, "fraud": 0}}


def test_named_costs_need_named_probabilities():
    with pytest.raises(ValueError, match="with classes="):
        cb.decide(PROBS.to_numpy(), BY_ACTION)


@pytest.mark.parametrize(
    "probs", [PROBS, PROBS.add_prefix("prob_"), pl.from_dict(PROBS.to_dict("list"))]
)
@pytest.mark.parametrize(
    "costs",
    [
        BY_ACTION.rename_axis(index="predicted", columns="true"),
        BY_ACTION.T.rename_axis(index="true", columns="predicted"),
        BY_ACTION.T.rename_axis(index="Actual class"),
        BY_ACTION.T.rename_axis(columns="action"),
        BY_ACTION.T.reset_index(names="y_true"),
        pl.from_dict(BY_ACTION.reset_index(names="action").to_dict("list")),
        pl.from_dict(BY_ACTION.T.reset_index(names="true\\predicted").to_dict("list")),
        pa.table(BY_ACTION.reset_index(names="choice").to_dict("list")),
    ],
)
def test_a_frames_names_are_followed(costs, probs):
    assert cb.decide(probs, costs).tolist() == ["pay", "refuse"]


def test_a_square_table_follows_the_names_of_its_axes():
    costs = pd.DataFrame([[0, 1], [10, 0]]).rename_axis(index="true", columns="predicted")
    assert cb.decide([0.05, 0.2], costs).tolist() == [0, 1]
    assert cb.decide(
        [0.05, 0.2], pl.DataFrame({"column_0": [0, 1], "column_1": [10, 0]})
    ).tolist() == [0, 1]
    with pytest.raises(ValueError, match="both axes"):
        cb.decide([0.2], costs.rename_axis(columns="actual"))


def read(text, tmp_path, classes=("legit", "fraud")):
    (tmp_path / "costs.csv").write_text(text)
    return read_costs(tmp_path / "costs.csv", classes, None)


@pytest.mark.parametrize("title", ["true\\predicted", "Actual / Predicted", "true", "true_class"])
def test_a_file_may_have_a_row_for_each_class(title, tmp_path):
    assert read(f"{title},pay,refuse\nlegit,0,20\nfraud,100,0\n", tmp_path) == EXPECTED
    found = read(f"{title},0,1\n0,0,1\n1,10,0\n", tmp_path, [0, 1])
    assert found == {"0": {"0": 0, "1": 10}, "1": {"0": 1, "1": 0}}


def test_a_file_may_name_its_axes_the_usual_way_round(tmp_path):
    assert read("predicted\\true,legit,fraud\npay,0,100\nrefuse,20,0\n", tmp_path) == EXPECTED


@pytest.mark.parametrize("other", ["99,50", "20"])
@pytest.mark.parametrize("cost", ["1.500", "12.345"])
def test_a_point_that_may_group_thousands_is_refused(cost, other, tmp_path):
    with pytest.raises(
        ValueError, match=f"line 2, column 'fraud', has '{cost}'. Write {cost.replace('.', '')}"
    ):
        read(f"action;legit;fraud\npay;0;{cost}\nrefuse;{other};0\n", tmp_path)


@pytest.mark.parametrize(
    "rows", ["pay;0;1.125\nrefuse;0.5;0", "pay;0;1,125\nrefuse;0,5;0", "pay,0,1.125\nrefuse,2,0"]
)
def test_three_decimals_are_read_where_nothing_suggests_thousands(rows, tmp_path):
    header = rows[3].join(["action", "legit", "fraud"])
    assert read(f"{header}\n{rows}\n", tmp_path)["pay"]["fraud"] == 1.125
