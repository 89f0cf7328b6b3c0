"""Reading and writing users' score files. This package is private.

`tables` opens a file as a table of columns. `roles` and `label_pairs` infer a `Plan`, which says
what each column holds. `reader` then reads the rows according to that plan.
"""
