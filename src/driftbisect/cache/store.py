"""Keeps results and resolved stacks in SQLite. Each is committed as soon as it is known."""

import json
import sqlite3
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from driftbisect.model.result import Result
from driftbisect.util import progress
from driftbisect.util.errors import MachineError, UsageError

FORMAT = 1
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS results (
    key TEXT, attempt INTEGER, stored_at REAL, time_limit REAL, result TEXT, log TEXT,
    PRIMARY KEY (key, attempt)
);
CREATE TABLE IF NOT EXISTS stacks (key TEXT PRIMARY KEY, versions TEXT);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_SIGNS_OF_DAMAGE = (
    *("malformed", "not a database", "unsupported file format"),
    *("no such table", "no such column", "Could not decode"),
)


class Store:
    def __init__(self, file: Path, rerun: bool = False) -> None:
        self._file = file
        # A rerun still shares its own results between its steps.
        self._since = time.time() if rerun else 0.0
        self._db: sqlite3.Connection | None = None
        self._inode = 0
        self._execute("SELECT 1")

    def get(
        self, key: str, attempt: int, time_limit: float, invocation: str | None = None
    ) -> Result | None:
        """Return what is stored, unless that run would not have finished within this limit.

        A result that was stored for one `invocation` is given only to that. See `unfinished.py`.
        """
        rows = self._execute(
            "SELECT result, log, time_limit FROM results"
            " WHERE key = ? AND attempt = ? AND stored_at >= ?",
            *(key, attempt, self._since),
        )
        if not rows:
            return None
        text, log, its_limit = rows[0]
        try:
            fields = json.loads(text)
            result = Result(**{**fields, "log": log, "cached": True})
        except (ValueError, TypeError):
            return None  # a damaged row, which the next result replaces
        if result.outcome == "hang" or (result.seconds > time_limit and its_limit != time_limit):
            return None
        return result if fields.get("invocation") == invocation else None

    def put(
        self,
        key: str,
        attempt: int,
        time_limit: float,
        result: Result,
        invocation: str | None = None,
    ) -> None:
        fields = json.loads(result.model_dump_json())
        fields["imported"] = {name: dict(one) for name, one in result.imported.items()}
        text = json.dumps(fields | {"invocation": invocation})
        row = (key, attempt, time.time(), time_limit, text, result.log)
        self._execute("INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?, ?, ?)", *row)

    def forget(self, keys: Iterable[str], attempt: int) -> None:
        for key in keys:
            self._execute("DELETE FROM results WHERE key = ? AND attempt = ?", key, attempt)

    def versions(self, key: str) -> dict[str, str] | None:
        """Return the versions of a stack that was resolved before."""
        rows = self._execute("SELECT versions FROM stacks WHERE key = ?", key)
        try:
            return dict(json.loads(rows[0][0])) if rows else None
        except (ValueError, TypeError):
            return None  # a damaged row

    def put_versions(self, key: str, versions: dict[str, str]) -> None:
        self._execute("INSERT OR REPLACE INTO stacks VALUES (?, ?)", key, json.dumps(versions))

    def _execute(self, query: str, *values: object, may_start_anew: bool = True) -> list[Any]:
        """Run the query. Damage may show in any query, and then an empty store takes over."""
        try:
            self._db = self._db or self._open()
            return self._db.execute(query, values).fetchall()
        except sqlite3.Error as error:
            if not may_start_anew or not any(sign in str(error) for sign in _SIGNS_OF_DAMAGE):
                raise MachineError(
                    f"Cannot use the stored results in {self._file}: {error}. Check that its disk "
                    "has room and can be written, or set DRIFTBISECT_CACHE to another folder."
                ) from None
            self._set_aside(str(error))
        return self._execute(query, *values, may_start_anew=False)

    def _open(self) -> sqlite3.Connection:
        db = sqlite3.connect(self._file, timeout=60, isolation_level=None)
        self._inode = self._file.stat().st_ino
        (found,) = db.execute("PRAGMA user_version").fetchone()
        if found > FORMAT:
            raise UsageError(
                f"{self._file} was written by a newer driftbisect. "
                "Upgrade, or set DRIFTBISECT_CACHE to another folder."
            )
        if found < FORMAT:
            db.executescript(_SCHEMA)
        return db

    def _set_aside(self, problem: str) -> None:
        if self._db:
            self._db.close()
        self._db = None
        if not self._file.exists() or self._file.stat().st_ino != self._inode:
            return  # another run has replaced it already
        aside = self._file.with_name(f"{self._file.name}.damaged-{time.time_ns()}")
        self._file.replace(aside)
        progress.say(
            f"{self._file} is damaged ({problem}). It was moved to {aside.name}, "
            "and results are computed again."
        )
