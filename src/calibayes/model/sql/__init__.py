"""Export of a model as one SQL query, by tracing its array API code.

`arrays` traces the code into the scalar expressions of `nodes`, `outputs` makes the columns of
`apply` from them, `rendering` and `query` write them as SQL, and `export` verifies the result.
"""

from typing import Literal, TypeAlias

Dialect: TypeAlias = Literal["sqlite", "duckdb", "postgres", "bigquery", "snowflake", "spark"]
