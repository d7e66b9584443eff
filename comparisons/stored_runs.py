"""Opening a run folder of any release: its tables, and its report again. No row is recomputed."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from comparisons.comparing.results import check_has_rows, stored_comparison
from comparisons.failures import reason_of
from comparisons.run_folder import MANIFEST, TABLE, FolderError, RunFolder, read_run, reopen_run
from comparisons.sweep import task_stem
from inference.support.errors import unknown

PARTS = ("thesis", "bp")
_COMMANDS = ("compare", "reproduce", *(f"reproduce {part}" for part in PARTS))


def load_results(folder: str | Path, table: str | None = None) -> pd.DataFrame:
    """Return the results in a run folder of any release, finished or not. Nothing is written.

    Parameters
    ----------
    folder
        A folder of ``compare`` or ``reproduce``, or one of the latter's parts.
    table
        For a reproduction, which table: a CSV file's stem, such as ``"tournament"`` or
        ``"versus"``. The default is the first in ``attrs["tables"]``, which lists them.

    Returns
    -------
    pandas.DataFrame
        The table, whose ``version`` column names the klcontrol that computed the rows. For a
        comparison, ``attrs`` has ``left_out``, ``failed`` and ``unfinished``.
    """
    tables = _tables(_checked(read_run(folder)))
    if not tables:
        raise ValueError(f"the run in {str(folder)!r} has not finished a task yet")
    if table is not None and table not in tables:
        raise ValueError(unknown("table", table, tables))
    chosen = tables[table or next(iter(tables))]
    chosen.attrs["tables"] = list(tables)
    return chosen


def rebuild_report(path: str | Path) -> dict[str, str]:
    """Write a folder's report again from its saved rows. Return what failed, with the reasons."""
    command = _checked(read_run(path)).settings["command"]
    with reopen_run(path) as folder:
        if command == "compare":
            from comparisons.comparing.report import write_report

            check_has_rows(comparison := stored_comparison(folder))
            folder.write_table(TABLE, comparison.table)
            write_report(comparison, folder)
            return comparison.failed | folder.not_shown
        if command == "reproduce":
            parts = {name: partial(_rebuild_part, folder.path / name) for name in _parts(folder)}
            return report_parts(folder, parts)
    _rebuild_part(Path(path))
    return _failures(read_run(path))


def report_parts(folder: RunFolder, parts: Mapping[str, Callable[[], object]]) -> dict[str, str]:
    """Do each part of a reproduction, whatever the others do, and join their reports.

    Return what failed, with the reasons.
    """
    from comparisons.reports.page import write_joined_page

    failed = {}
    for name, work in parts.items():
        try:
            work()
        except (FolderError, OSError, ImportError):
            raise
        except Exception as error:
            if name not in _parts(folder):  # it has nothing to show
                raise
            failed[f"the {name} part"] = reason_of(error)
            _rebuild_part(folder.path / name)
    write_joined_page(folder, "Reproductions", PARTS, failed)
    for name in parts:
        own = _failures(read_run(folder.path / name))
        failed |= {f"{what} ({name})": reason for what, reason in own.items()}
    return failed


def _checked(folder: RunFolder) -> RunFolder:
    if folder.settings.get("command") not in _COMMANDS:
        raise ValueError(
            f"{str(folder.path)!r} holds a sweep of your own, not a run of compare or reproduce; "
            "comparisons.run_folder.read_run(folder).finished() returns its results"
        )
    return folder


def _parts(folder: RunFolder) -> list[str]:
    return [name for name in PARTS if (folder.path / name / MANIFEST).exists()]


def _failures(folder: RunFolder) -> dict[str, str]:
    return dict(folder.failed | folder.manifest.get("not_shown", {}))


def _finished(folder: RunFolder) -> dict[str, list[dict[str, Any]]]:
    """A reproduction's rows by task. Of keys that differ only after a ``#``, the last counts."""
    return {task_stem(key): rows for key, rows in folder.finished().items()}


def _tables(folder: RunFolder) -> dict[str, pd.DataFrame]:
    match folder.settings["command"]:
        case "compare":
            return {"results": stored_comparison(folder).annotated_table()}
        case "reproduce":
            parts = (_tables(read_run(folder.path / name)) for name in _parts(folder))
            return {name: table for tables in parts for name, table in tables.items()}
        case "reproduce thesis":
            from comparisons.thesis.results import saved_tables
        case _:
            from comparisons.bp_study import saved_tables
    tables = saved_tables(_finished(folder))
    return {name: table.assign(version=folder.version) for name, table in tables.items()}


def _design(kind: Any, folder: RunFolder) -> Any:
    """The part's design, as far as the folder's release recorded it."""
    values = {f.name: folder.settings[f.name] for f in fields(kind) if f.name in folder.settings}
    return kind(**{k: tuple(v) if isinstance(v, list) else v for k, v in values.items()})


def _rebuild_part(path: Path) -> None:
    from comparisons import bp_study, thesis
    from comparisons.bp_study import report_bp
    from comparisons.reports.page import Section, Table, write_page
    from comparisons.thesis import grown, report_thesis

    with reopen_run(path) as folder:
        try:
            if folder.settings["command"] == "reproduce thesis":
                design = grown(_design(thesis.Design, folder), folder)
                report_thesis(design, _finished(folder), folder)
            else:
                report_bp(_design(bp_study.Design, folder), _finished(folder), folder)
        except Exception as error:  # the study's findings need rows of every kind
            folder.not_shown["drawing the findings from these rows"] = reason_of(error)
            for name, table in (tables := _tables(folder).items()):
                folder.write_table(f"{name}.csv", table)
            sections = [Section(name, [Table(table, "Every row", True)]) for name, table in tables]
            lead = "These rows are finished. The same command as before runs any that are missing."
            write_page(folder, f"klcontrol {folder.settings['command']}", lead, sections)
