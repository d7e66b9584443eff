"""The ``klcontrol`` command. Each command imports what it needs on use, so help comes at once."""

import io
import sys
from typing import Annotated

import typer

from _klcontrol_packages import check_not_hidden

check_not_hidden("policy_gradient")

from comparisons.cli.experiments import compare, report, reproduce, tournament
from comparisons.cli.single import bounds, evaluate, plan, solve, train

app = typer.Typer(
    name="klcontrol",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (compare, solve, bounds, plan, evaluate, train, tournament, reproduce, report):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"klcontrol {version('klcontrol')}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Exact ground truth for multi-agent KL control, and grades for policies against it.

    Start with: klcontrol compare
    """


def main() -> None:
    """Run the command line."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every terminal can show λ
    app()
