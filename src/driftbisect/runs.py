"""What every command does around its own steps: however it ends, it leaves a report."""

import sqlite3
from collections.abc import Callable

from .errors import Error, MachineError
from .lab import Lab
from .model import Report
from .options import Options
from .reports import files, markdown, summary, terminal


def run(command: str, options: Options, steps: Callable[[Lab], int]) -> int:
    report = Report(command=command)
    if options.dry_run:  # leaves the last run's reports where they are
        code = steps(Lab(report, options))
        terminal.show(report)
        return code
    files.prepare(options.out)
    try:
        report.exit_code = steps(Lab(report, options))
    except KeyboardInterrupt:
        _break_off(report, Error("Interrupted. Run the same command to go on from here."))
    except (OSError, sqlite3.Error) as error:
        _break_off(report, MachineError(f"The machine failed: {error}"))
    except Error as error:
        _break_off(report, error)
    except Exception as error:
        report.error = f"driftbisect failed: {error!r}"
        raise
    finally:
        files.write(report, options.out)
        summary.add(markdown.blocks(report))
        if report.probes or report.notes:
            terminal.show(report)
    print(f"\nReports are in {options.out}")
    return report.exit_code


def _break_off(report: Report, error: Error) -> None:
    report.error, report.exit_code = str(error), error.exit_code
    raise error
