"""Real SQL engines behind one interface, for the tests of exported queries."""

import os
import pwd
import shutil
import signal
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import duckdb
import psycopg
import pytest

TYPES = {float: "DOUBLE PRECISION", int: "BIGINT", bool: "BOOLEAN", str: "TEXT"}


class Database:
    def __init__(self, dialect, connection):
        self.dialect, self.connection = dialect, connection

    def create(self, columns, table="scores", types=()):
        """Replace a table by one with these lists of values, where None is NULL."""
        kinds = {x: TYPES[type(next(y for y in columns[x] if y is not None))] for x in columns}
        kinds |= dict(types)
        fields = ", ".join('"{}" {}'.format(x.replace('"', '""'), kinds[x]) for x in columns)
        self.connection.execute(f"DROP TABLE IF EXISTS {table}")
        self.connection.execute(f"CREATE TABLE {table} ({fields})")
        rows = list(zip(*columns.values(), strict=True))
        row = f"({', '.join(['%s' if self.dialect == 'postgres' else '?'] * len(columns))})"
        insert = f"INSERT INTO {table} VALUES {', '.join([row] * len(rows))}"
        self.connection.execute(insert, [cell for each in rows for cell in each])

    def run(self, query):
        """Return the result's columns by name, in the order of the column `id` if there is one."""
        cursor = self.connection.execute(query)
        names, rows = [each[0] for each in cursor.description], cursor.fetchall()
        assert len(set(names)) == len(names)
        rows = sorted(rows, key=lambda row: row[names.index("id")]) if "id" in names else rows
        return {name: [row[place] for row in rows] for place, name in enumerate(names)}


@contextmanager
def connected(dialect):
    opened = {
        "sqlite": lambda: closing(sqlite3.connect(":memory:")),
        "duckdb": lambda: duckdb.connect(config={"threads": 1}),
        "postgres": own_postgres,
    }
    with opened[dialect]() as connection:
        yield Database(dialect, connection)


@contextmanager
def own_postgres():
    """Start a server that listens only on a socket in a temporary folder, and connect to it."""
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not (initdb := shutil.which("initdb") or next(iter(installed), None)):
        pytest.skip("PostgreSQL is not installed")
    programs = Path(initdb).resolve().parent
    with tempfile.TemporaryDirectory() as folder:
        settings = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            user = pwd.getpwnam("nobody")
            os.chown(folder, user.pw_uid, user.pw_gid)
            settings |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        flags = ["-D", "data", "-U", "test", "-A", "trust", "-E", "UTF8", "--no-locale", "-N"]
        subprocess.run([programs / "initdb", *flags], check=True, **settings)
        flags = ["-D", "data", "-k", folder, "-p", "5432", "-F", "-c", "listen_addresses="]
        server = subprocess.Popen([programs / "postgres", *flags], **settings)
        try:
            with _connect_when_ready(folder) as connection:
                yield connection
        finally:
            server.send_signal(signal.SIGINT)
            server.wait()


def _connect_when_ready(folder):
    deadline = time.monotonic() + 60
    while True:
        try:
            return psycopg.connect(
                host=folder, port=5432, user="test", dbname="postgres", autocommit=True
            )
        except psycopg.OperationalError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)
