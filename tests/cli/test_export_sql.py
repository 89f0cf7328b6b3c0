"""Exported queries, run in real engines and compared with `apply`."""

import math
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import sqlglot
import torch
from scipy.special import expit
from sqlglot import exp

import calibayes as cb
from calibayes.adapt.priors import adapt_priors
from calibayes.adapt.repairs import repaired
from calibayes.data.features import MISSING, Categories, Ranges
from calibayes.model.features import FeatureTables, Term
from calibayes.model.steps import Temperature
from databases import connected
from synthetic import overconfident, several_labels

METHODS = {
    "anchored": cb.AnchoredBNN,
    "anchored, keeping the top": lambda **x: cb.AnchoredBNN(preserve_predictions=True, **x),
    "temperature": cb.TemperatureScaling,
    "vector": cb.VectorScaling,
    "matrix": cb.MatrixScaling,
    "platt": cb.PlattScaling,
    "isotonic": cb.IsotonicCalibration,
    "histogram": cb.HistogramBinning,
    "bbq": cb.BBQ,
}
RANDOM = np.random.default_rng(0)
LOG_ODDS = RANDOM.normal(0, 3, 1500)
LABELS = 1 * (RANDOM.random(1500) < expit(LOG_ODDS / 2 + 0.3))
RISKS = expit(LOG_ODDS).round(2)
NEW_RISKS = [0.0, 1.0, 5e-324, 1e-200, 1e-30, 1 - 1e-16, *(np.arange(1, 100) / 100).tolist()]
NEW_LOG_ODDS = [0.0, -math.inf, 1e308, -1e308, 800.0, -800.0, *LOG_ODDS[:60].tolist()]
SITES = RANDOM.choice(["a", "b"], 1500)
REGION, AGE = "re\"gi'on\\ `x` %s --", "Age"
REGIONS = ["north", "North", "O'Brien", 'a "b"', "back\\slash\\", "'); --", "é猫", "a\r\nb", "7"]
COSTS = {"action": ["wait", "it's urgent", "ask"], 'sa"fe': [0, 1, 0.4], "o'dd": [5, 0.2, 1]}


@pytest.fixture(scope="module", params=["sqlite", "duckdb", "postgres"])
def database(request):
    with connected(request.param) as opened:
        yield opened


def numbered(**columns):
    return {"id": list(range(len(next(iter(columns.values()))))), **columns}


def assert_agrees_with_apply(cli, database, columns, reading="", flags="", types=()):
    """Compare the query and `apply`, for the saved model and a table with these columns."""
    pq.write_table(pa.table(columns), "new.parquet")
    cli(f"apply model new.parquet -o out.parquet {reading}")
    expected = pq.read_table("out.parquet").to_pydict()
    cli(f"export model -o model.sql --dialect {database.dialect} --table scores {flags}")
    database.create(columns, types=types)
    found = database.run(Path("model.sql").read_text("utf-8"))
    added = [name for name in expected if name not in columns and not name.startswith("input_")]
    assert [name for name in found if name in added] == added
    assert set(found) == set(expected)
    for name in set(expected) - set(columns) | {"id"} | {x for x in columns if "prob_" in x}:
        is_float = isinstance(expected[name][0], float)
        wanted = pytest.approx(expected[name], abs=1e-9) if is_float else expected[name]
        assert found[name] == wanted, name
    return found


@cache
def fitted(method, kind):
    scores = RISKS if kind == "probabilities" else LOG_ODDS
    return METHODS[method](scores=kind).fit(scores, LABELS)


@cache
def with_tables():
    """A model with decisions, and with tables of every kind that are set by hand."""
    random, shops = np.random.default_rng(1), [f"shop {x}" for x in range(3000)]
    cuts = [
        Categories(REGION, np.array([*REGIONS, MISSING], object)),
        Ranges(AGE, np.array([0.1, 0.3, 18, 30, 41.7, 50, 65, 80])),
        Categories("shop", np.array(shops, object)),
        Categories("member", np.array(["false", "true"], object)),
        Categories("code", np.array([1.0, 2.5, 10.0])),
        Categories("zip", np.arange(100.0)),
        Categories("floor", np.array(["007", "3"], object)),
    ]
    terms = []
    for used in ([], *([x] for x in range(len(cuts))), [0, 1], [1, 3, 4]):
        values = random.normal(0, 0.3, (math.prod(cuts[x].size for x in used), 1))
        terms.append(Term(used, values, abs(values), is_slope=used == [3]))
    deciding = cb.AutoAccept(0.2, scores="probabilities").fit(RISKS, LABELS).model_
    tables = FeatureTables(fitted("anchored", "probabilities").model_, cuts, terms)
    return replace(deciding, input=replace(deciding.input, front=tables), steps=[Temperature()])


def new_features(rows):
    odd = [None, "", "  ", "NA", "unseen", " north\t", "\xa0north", "NORTH", "7.0", "à"]
    pools = {
        REGION: REGIONS + odd,
        AGE: [0.1, 0.3, 0.1 + 0.2, 17.99, 18.0, 41.7, 99.0, None, math.nan, math.inf, -math.inf],
        "shop": ["shop 0", "shop 2999", "shop 1500 ", "shop 3000", None, "Shop 1", "shop 77"],
        "member": [True, False, None],
        "code": [1.0, 2.5, 10.0, 3.0, None],
        "zip": [0, 99, 100, None, 50, 7, 8, 9],
        "floor": [7.0, 3.0, 4.0, None],
    }
    return {name: (values * rows)[:rows] for name, values in pools.items()}


@pytest.mark.parametrize("kind", ["probabilities", "logits"])
@pytest.mark.parametrize("method", METHODS)
def test_every_method_agrees_with_apply(method, kind, database, cli):
    fitted(method, kind).save("model")
    scores = NEW_RISKS if kind == "probabilities" else NEW_LOG_ODDS
    assert_agrees_with_apply(cli, database, numbered(score=scores))


def test_features_agree_with_apply(database, cli):
    with_tables().save(Path("model"))
    columns = numbered(score=NEW_RISKS, **new_features(len(NEW_RISKS)))
    found = assert_agrees_with_apply(cli, database, columns)
    assert list(found)[: len(columns)] == list(columns)
    assert 0 < sum(found["accepted"]) < len(NEW_RISKS)


def test_numbers_may_be_stored_as_text(database, cli):
    with_tables().save(Path("model"))
    columns = numbered(score=["0.25", "1e-3", "1", "0.5", "0"], **new_features(5))
    columns[AGE] = ["18", " 41.7 ", "", "NA", None]
    assert_agrees_with_apply(cli, database, columns)
    if database.dialect != "postgres":  # PostgreSQL raises an error, as `apply` does.
        database.create(columns | {AGE: ["old", *"1234"], "score": ["0", "high", "0.5x", "", "1"]})
        found = database.run(Path("model.sql").read_text("utf-8"))["prob_1"]
        assert [each is None for each in found] == [True, True, True, True, False]


def test_a_columns_collation_does_not_merge_categories(database, cli):
    if database.dialect == "postgres":
        pytest.skip("A collation that ignores case needs a build with ICU.")
    with_tables().save(Path("model"))
    types = dict.fromkeys([REGION, "shop"], "TEXT COLLATE NOCASE")
    columns = numbered(score=[0.4] * 20, **new_features(20))
    assert_agrees_with_apply(cli, database, columns, types=types)


@pytest.mark.parametrize("change", ["none", "priors", "repairs"])
def test_a_fit_with_features_and_all_decisions_agrees_with_apply(change, database, cli):
    region = np.resize(["north", "it's south"], len(LABELS))
    labels = np.where((region == "north") & (np.arange(len(LABELS)) % 3 == 0), 1, LABELS)
    names = np.array(['sa"fe', "o'dd"])
    pyarrow.csv.write_csv(
        pa.table({"risk": RISKS, "region": region, "site": SITES, "label": names[labels]}), "a.csv"
    )
    pyarrow.csv.write_csv(pa.table(COSTS), "costs.csv")
    flags = f"--coverage 0.9 --max-error 0.2 --costs costs.csv --classes {','.join(names)}"
    flags += " --within site" * (change != "none")
    cli(f"fit a.csv -o model --features region {flags}")
    model = cb.load("model").model_
    assert model.input.feature_columns == ["region"]
    if change == "priors":
        adapt_priors(model, None, [0.8, 0.2])[0].save(Path("model"))
    elif change == "repairs":
        table = np.array([[0.7, 0.8, 1.2, 0.5, -0.5], [0.3, 1, 0.9, 0, 1]])
        repaired(model, table).save(Path("model"))
    regions = (["north", "it's south", None, "east"] * 30)[: len(NEW_RISKS)]
    sites = (["a", "b", "new"] * 40)[: len(NEW_RISKS)]
    columns = numbered(risk=NEW_RISKS, region=regions, site=sites)
    found = assert_agrees_with_apply(cli, database, columns)
    assert set(found["set_size"]) == ({2} if change == "priors" else {1, 2})
    assert len(set(found["action"])) > 1


@pytest.mark.parametrize("method", ["anchored, keeping the top", "isotonic"])
def test_new_priors_and_masks_agree_with_apply(method, database, cli):
    logits, labels = overconfident(classes=2)
    METHODS[method]().fit(logits, labels).adapt_priors(priors=[1, 9]).save("model")
    logits[:3] = [[-math.inf, 1], [2, -math.inf], [700, -700]]
    columns = numbered(score_0=logits[:50, 0].tolist(), score_1=logits[:50, 1].tolist())
    assert assert_agrees_with_apply(cli, database, columns)["prob_0"][0] == 0


@pytest.mark.parametrize(("method", "count"), [("anchored", 3), ("isotonic", 3), ("platt", 60)])
def test_several_labels_agree_with_apply(method, count, database, cli):
    log_odds, labels, _ = several_labels(600, count, level=-1)
    names = ["it's", *(f"tag{x}" for x in range(1, count))]
    scores = {f"logit_{x}": each for x, each in zip(names, log_odds.T, strict=True)}
    flags = {f"label_{x}": each for x, each in zip(names, labels.T, strict=True)}
    pq.write_table(pa.table(scores | flags), "a.parquet")
    Path("costs.csv").write_text("action,0,1\nskip,0,3\ntag,1,0\n")
    cli(f"fit a.parquet -o model --method {method} --costs costs.csv")
    new = {name: [1e300, -800.0, *each[:20].tolist()] for name, each in scores.items()}
    assert_agrees_with_apply(cli, database, numbered(**new))


@pytest.mark.parametrize(
    ("scores", "flags"),
    [
        ({"prob_1": RISKS}, ""),
        ({"prob_0": 1 - RISKS}, ""),
        ({"prob_1": RISKS, "prob_0": 1 - RISKS}, ""),
        ({"percent": (100 * RISKS).round().astype(int)}, "--scores percentages"),
    ],
)
def test_the_score_columns_are_read_as_in_the_fit(scores, flags, database, cli):
    columns = numbered(**{name: each.tolist() for name, each in scores.items()})
    pq.write_table(pa.table(columns | {"label": LABELS}), "a.parquet")
    cli(f"fit a.parquet -o model --method platt {flags}")
    assert_agrees_with_apply(cli, database, {x: each[:30] for x, each in columns.items()}, flags)


@pytest.mark.parametrize(
    ("kind", "columns"),
    [
        ("probabilities", {"a": [0.5, None, math.nan, -0.1, 1.1, 50.0, math.inf, -math.inf]}),
        ("probabilities", {"a": [0.5, 0.5, None, 0.9, 0.0], "b": [0.5, None, 0.5, 0.9, 0.0]}),
        ("logits", {"a": [5e-324, None, math.nan, math.inf]}),
        ("logits", {"a": [0.5, -math.inf, 1.0, None], "b": [0.5, -math.inf, math.nan, 2.0]}),
    ],
)
def test_an_invalid_score_gets_null_outputs(kind, columns, database):
    scores = RISKS if kind == "probabilities" else LOG_ODDS
    sets = cb.PredictionSets(0.9, calibrator=cb.HistogramBinning(scores=kind)).fit(scores, LABELS)
    database.create(numbered(**columns))
    found = database.run(sets.to_sql(dialect=database.dialect, columns=list(columns)))
    for name in set(found) - {"id", *columns}:
        assert [x is None for x in found[name]] == [False] + [True] * (len(found[name]) - 1)


def test_a_view_in_a_schema_and_chosen_columns(database, tmp_path):
    attach = "ATTACH ':memory:' AS" if database.dialect == "sqlite" else "CREATE SCHEMA"
    database.connection.execute(f'{attach} "my data"')
    columns = numbered(risk=[0.25, 0.75], predicted=["a", "b"], value=[1, 2])
    database.create(columns, '"my data".t', {"risk": "DECIMAL(5, 2)"})
    source = "t" if database.dialect == "sqlite" else '"my data".t'
    database.connection.execute(f'CREATE VIEW "my data"."a.""b" AS SELECT * FROM {source}')
    model, table = fitted("platt", "probabilities"), 'my data."a.""b"'
    settings = {"dialect": database.dialect, "table": table, "columns": "risk"}
    query = model.to_sql(tmp_path / "q.sql", keep=["id", "predicted"], **settings)
    found = database.run((tmp_path / "q.sql").read_text())
    assert list(found)[:4] == ["id", "input_predicted", "prob_0", "prob_1"]
    assert found["prob_1"] == pytest.approx(model.predict_proba([0.25, 0.75])[:, 1])
    assert database.run(f"SELECT id FROM ({query}) AS q WHERE prob_1 > 0.6") == {"id": [1]}
    with pytest.raises(Exception, match="absent"):
        database.run(model.to_sql(**settings | {"columns": "absent"}))


def test_planners_do_not_copy_the_intermediate_columns(database, cli):
    with_tables().save(Path("model"))
    cli(f"export model -o model.sql --dialect {database.dialect}")
    database.create(numbered(score=NEW_RISKS, **new_features(len(NEW_RISKS))))
    query = Path("model.sql").read_text("utf-8")
    outer = f"SELECT MAX(prob_1) FROM ({query}) AS q WHERE confidence > 0.6"
    explain = {"sqlite": "", "duckdb": "(FORMAT JSON)", "postgres": "VERBOSE"}[database.dialect]
    plan = str(database.run(f"EXPLAIN {explain} {outer}")).lower()
    assert plan.count("exp(") <= 3 * query.count("EXP(")
    assert list(database.run(outer).values()) == [[max(database.run(query)["prob_1"])]]


@pytest.mark.parametrize("dialect", ["bigquery", "snowflake", "spark"])
def test_the_other_dialects_parse_with_users_text_intact(dialect, cli):
    with_tables().save(Path("model"))
    cli(f"export model -o model.sql --dialect {dialect} --table sales.scores")
    [query] = sqlglot.parse(Path("model.sql").read_text("utf-8"), dialect)
    assert isinstance(query, exp.Select)
    assert set(REGIONS) - {"a\r\nb"} <= {each.this for each in query.find_all(exp.Literal)}
    score = "SCORE" if dialect == "snowflake" else "score"
    assert {REGION, AGE, score} <= {each.name for each in query.find_all(exp.Column)}


def test_a_data_frames_columns_keep_their_classes():
    frame = {"p_yes": RISKS, "p_no": 1 - RISKS}
    model = cb.PlattScaling(scores="probabilities", classes=["no", "yes"])
    model.fit(frame, np.array(["no", "yes"])[LABELS])
    with connected("sqlite") as database:
        database.create({"p_yes": [0.9], "p_no": [0.1], "yes": [0.9], "no": [0.1]})
        for columns in ((), ["yes", "no"], "yes"):
            found = database.run(model.to_sql(dialect="sqlite", columns=columns))
            assert found["prob_yes"] == pytest.approx(model.predict_proba([[0.1, 0.9]])[:, 1])
    with pytest.raises(ValueError, match="belongs to the second class"):
        model.to_sql(dialect="sqlite", columns="p_no")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-o a.sql", "--dialect: sqlite"),
        ("-o a.onnx --table t", "only to SQL"),
        ("-o a.sql --dialect spark --table a..b", "schema.scores"),
        ("-o a.sql --dialect spark --scores percentages", "fitted on logits"),
        ("-o a.sql --dialect spark --columns a,b,c", "2 classes"),
    ],
)
def test_bad_flags_are_refused(flags, message, cli):
    fitted("platt", "logits").save("model")
    assert message in " ".join(cli(f"export model {flags}", status=2).err.split())


def test_what_sql_cannot_express_is_refused():
    with pytest.raises(ValueError, match="has 3 classes"):
        cb.TemperatureScaling().fit(*overconfident()).to_sql(dialect="sqlite")
    network = cb.DecoupledBNN((4,), epochs=1, samples=2).fit(*overconfident(classes=2))
    with pytest.raises(ValueError, match="neural network"):
        network.to_sql(dialect="sqlite")
    cased = cb.TemperatureScaling(classes=["a", "A"]).fit(LOG_ODDS, np.array(["a", "A"])[LABELS])
    with pytest.raises(ValueError, match="cannot tell"):
        cased.to_sql(dialect="duckdb")


def test_a_query_that_disagrees_is_not_written(cli, monkeypatch):
    fitted("temperature", "logits").save("model")
    exact = Temperature.__call__
    monkeypatch.setattr(
        Temperature, "__call__", lambda x, z: exact(x, z if type(z) is np.ndarray else 1.001 * z)
    )
    assert "differ from" in cli("export model -o a.sql --dialect spark", status=2).err
    assert not Path("a.sql").exists()


def test_an_onnx_graph_takes_each_feature(cli):
    with_tables().save(Path("model"))
    assert "shop: string (rows,)" in cli("export model -o model.onnx").out
    session, model = onnxruntime.InferenceSession("model.onnx"), cb.load("model")
    features, scores = new_features(100), np.float32(NEW_RISKS[:100])[:, None]
    features[REGION] = [x and x.strip("\t\xa0") for x in features[REGION]]
    inputs = {
        x.name: np.array(features[x.name], float)
        if "double" in x.type
        else np.array(["" if each is None else str(each) for each in features[x.name]], object)
        for x in session.get_inputs()[1:]
    }
    expected = model.predict_proba(scores, features=features)
    for rows in (slice(None), slice(10, 12)):  # The second batch has only blank regions.
        some = {name: each[rows] for name, each in (inputs | {"scores": scores}).items()}
        np.testing.assert_allclose(session.run(["probs"], some)[0], expected[rows], atol=1e-6)


def test_thresholds_within_segments_are_exported(database, tmp_path):
    base = cb.PlattScaling(scores="probabilities")
    gate = cb.AutoAccept(0.3, calibrator=base, within="scores")
    gate.fit(RISKS, LABELS, features={"scores": SITES})
    risks, sites = np.float32(np.arange(60) / 59), np.resize(["a", "b", "new"], 60)
    expected = gate.columns(risks, features={"scores": sites})["accepted"].tolist()
    assert any(expected)
    database.create(numbered(score=risks.tolist(), scores=sites.tolist()))
    assert database.run(gate.to_sql(dialect=database.dialect))["accepted"] == expected
    gate.to_onnx(tmp_path / "model.onnx")
    inputs = {"scores": risks[:, None], "input_scores": sites.astype(object)}
    [found] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["accepted"], inputs)
    assert found.tolist() == expected


def test_a_torch_module_is_refused_only_if_it_would_need_features(tmp_path):
    model = with_tables().with_policies([])
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="takes only scores"):
        cb.load(tmp_path / "model").to_torch()
    front = replace(model.input.front, feature_cuts=[], terms=model.input.front.terms[:1])
    replace(model, input=replace(model.input, front=front)).save(tmp_path / "model")
    plain = cb.load(tmp_path / "model")
    np.testing.assert_allclose(plain.to_torch()(torch.tensor(RISKS)), plain.predict_proba(RISKS))
