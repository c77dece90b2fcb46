"""Results and resolved stacks in SQLite, by content. Each is committed as soon as it is known."""

import json
import sqlite3
import time
from pathlib import Path

from driftbisect.model.report import Result
from driftbisect.util.errors import UsageError

FORMAT = 1
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS results (
    key TEXT, attempt INTEGER, stored_at REAL, time_limit REAL, result TEXT, log TEXT,
    PRIMARY KEY (key, attempt)
);
CREATE TABLE IF NOT EXISTS stacks (key TEXT PRIMARY KEY, versions TEXT);
PRAGMA user_version = {FORMAT};
"""


class Store:
    def __init__(self, file: Path, rerun: bool = False) -> None:
        # A rerun still shares its own results between its steps.
        self._since = time.time() if rerun else 0.0
        self._db = sqlite3.connect(file, timeout=60, isolation_level=None)
        (found,) = self._db.execute("PRAGMA user_version").fetchone()
        if found > FORMAT:
            raise UsageError(
                f"{file} was written by a newer driftbisect. "
                "Upgrade, or set DRIFTBISECT_CACHE to another folder."
            )
        if found < FORMAT:
            self._db.executescript(_SCHEMA)

    def has(self, key: str, attempt: int, time_limit: float) -> bool:
        """A hang holds only for its own time limit, and no result for one that it would exceed."""
        row = self._db.execute(
            "SELECT result, time_limit FROM results"
            " WHERE key = ? AND attempt = ? AND stored_at >= ?",
            (key, attempt, self._since),
        ).fetchone()
        if row is None:
            return False
        result = json.loads(row[0])
        finished_in_time = result["outcome"] != "hang" and result["seconds"] <= time_limit
        return bool(finished_in_time or row[1] == time_limit)

    def result(self, key: str, attempt: int) -> Result:
        query = "SELECT result, log FROM results WHERE key = ? AND attempt = ?"
        result, log = self._db.execute(query, (key, attempt)).fetchone()
        return Result(**{**json.loads(result), "log": log, "cached": True})

    def put_result(self, key: str, attempt: int, time_limit: float, result: Result) -> None:
        row = (key, attempt, time.time(), time_limit, result.model_dump_json(), result.log)
        self._db.execute("INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?, ?, ?)", row)

    def versions(self, key: str) -> dict[str, str] | None:
        row = self._db.execute("SELECT versions FROM stacks WHERE key = ?", (key,)).fetchone()
        return json.loads(row[0]) if row else None

    def put_versions(self, key: str, versions: dict[str, str]) -> None:
        self._db.execute("INSERT OR REPLACE INTO stacks VALUES (?, ?)", (key, json.dumps(versions)))
