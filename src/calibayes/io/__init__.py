"""Reading and writing users' score files. This package is private.

`tables` opens a file as a table, and a `Survey` describes its columns. From the survey, `roles`,
`answers`, `label_pairs` or `forecasts` infers a `Plan`, which says what each column holds. `reader`
then reads the rows according to that plan.
"""
