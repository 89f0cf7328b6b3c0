"""The size of exported queries, and their rows per second of CPU time in DuckDB on one thread.

python benchmarks/sql.py [ROWS]
"""

import sys
import time

import duckdb
import numpy as np
import pyarrow as pa
from printing import heading, row
from scipy.special import expit

import calibayes as cb

ROWS = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
random = np.random.default_rng(0)
OF_REGION, OF_SHOP = random.normal(0, 0.5, 10), random.normal(0, 0.7, 2000)


def simulate(rows):
    """Return risks that ignore four features, the labels, and those features."""
    log_odds, (age, income) = random.normal(0, 2, rows), random.normal(size=(2, rows))
    region, shop = random.integers(10, size=rows), random.integers(2000, size=rows)
    truth = 0.7 * log_odds + OF_REGION[region] + OF_SHOP[shop] + np.sin(2 * age) + income / 2
    features = {"region": np.char.add("region ", region.astype(str)), "age": age, "income": income}
    features["shop"] = np.char.add("shop ", shop.astype(str))
    return expit(log_odds), 1 * (random.random(rows) < expit(truth)), features


def models():
    risks, labels, features = simulate(30_000)
    kind = {"scores": "probabilities"}
    yield "Platt scaling", cb.PlattScaling(**kind).fit(risks, labels)
    yield "Isotonic", cb.IsotonicCalibration(**kind).fit(risks, labels)
    yield "`AnchoredBNN`", cb.AnchoredBNN(**kind).fit(risks, labels)
    gate = cb.AutoAccept(0.1, calibrator=cb.FeatureAware(**kind))
    yield "`FeatureAware`, auto-accept", gate.fit(risks, labels, features=features)


def rows_per_second(database, query):
    seconds = []
    for _ in range(2):
        start = time.process_time()
        database.execute(query).fetchall()
        seconds.append(time.process_time() - start)
    return f"{float(f'{ROWS / min(seconds):.2g}'):,.0f}"


def main():
    database, (risks, _, features) = duckdb.connect(config={"threads": 1}), simulate(ROWS)
    database.register("given", pa.table({"score": risks, **features}))
    database.execute("CREATE TABLE scores AS SELECT * FROM given")
    print(f"DuckDB {duckdb.__version__}, {ROWS:,} rows")
    heading("Model", "Features used", "Query, kB", "Rows/s, `prob_1`", "Rows/s, all outputs")
    for name, model in models():
        query = model.to_sql(dialect="duckdb", keep="score")
        totals = (f"SELECT max({each}) FROM ({query})" for each in ("prob_1", "COLUMNS(*)"))
        speeds = [rows_per_second(database, each) for each in totals]
        row(name, len(model.model_.feature_columns), round(len(query) / 1000), *speeds)


if __name__ == "__main__":
    main()
