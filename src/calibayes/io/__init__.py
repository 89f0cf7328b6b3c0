"""Users' score files. Private.

A file becomes a table (`tables`), its columns get their roles (`roles`), and one pass over the rows
checks their scores (`values`) and gives predictions (`reader`).
"""
