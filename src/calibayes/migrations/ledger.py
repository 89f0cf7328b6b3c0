"""Conversion of a monitor's SQLite ledger from the format versions 1 and 2."""

import sqlite3

# Version 1 did not record which models had been served, or which model a repair belonged to.
_FROM_VERSION_1 = """
CREATE TABLE notified (url_hash, done, status);
CREATE TABLE mlflow_versions (model, version);
ALTER TABLE models ADD COLUMN served INTEGER NOT NULL DEFAULT 0;
ALTER TABLE models ADD COLUMN pruned INTEGER NOT NULL DEFAULT 0;
ALTER TABLE models ADD COLUMN entry INTEGER;
UPDATE models SET entry = number;
UPDATE models SET served = 1 WHERE number IN (SELECT json_extract(json, '$.champion') FROM entries);
UPDATE models SET json = json_set(json, '$.base', (
    SELECT json_extract(json, '$.promoted[#-1]') FROM entries WHERE entries.number = models.number
)) WHERE json_extract(json, '$.about') LIKE 'model % with the priors of check %';
"""
# Version 2 had three tables for what has been delivered to other services, which are facts now.
# Version 2 also stored the default horizon of 52 as if the user had chosen that value. Two counts
# in each entry had other names, and the checks inherited from version 1 had no summary.
_FROM_VERSION_2 = """
INSERT INTO facts SELECT 'delivered to ' || reader, json_array(begun, done) FROM told;
INSERT INTO facts
    SELECT 'notified ' || url_hash, json_object('entry', done, 'status', status) FROM notified;
INSERT INTO facts
    SELECT 'mlflow versions', json_group_array(json_array(model, version)) FROM mlflow_versions;
DROP TABLE told; DROP TABLE notified; DROP TABLE mlflow_versions; DROP INDEX labelled_images;
ALTER TABLE rows ADD COLUMN features TEXT;
ALTER TABLE early_labels ADD COLUMN keyed_by TEXT;
INSERT INTO label_delays SELECT DISTINCT arrived, labelled FROM rows WHERE labelled > arrived;
UPDATE facts SET value = json_remove(value, '$.settings.horizon')
    WHERE json_valid(value) AND json_extract(value, '$.settings.horizon') = 52;
UPDATE entries SET json = json_set(json,
    '$.rejected_files', ifnull(json_extract(json, '$.set_aside'), 0),
    '$.requested_rows', ifnull(json_extract(json, '$.requested_images'), 0)
) WHERE json_valid(json);
UPDATE entries SET json = json_set(json,
    '$.check.summary', 'The status was: ' || json_extract(json, '$.check.status') || '.'
) WHERE json_valid(json) AND json_type(json, '$.check') = 'object'
    AND ifnull(json_extract(json, '$.check.summary'), '') = '';
"""


def convert_ledger(database: sqlite3.Connection, version: int) -> None:
    """Convert a monitor's SQLite ledger from an older format, in the caller's transaction.

    The caller must first create the tables of the current version that the ledger lacks. The
    version 0 stands for a new ledger, which needs no conversion.
    """
    script = {1: _FROM_VERSION_1 + _FROM_VERSION_2, 2: _FROM_VERSION_2}.get(version, "")
    for statement in script.split(";"):
        database.execute(statement)
