"""The label-triage CLI. Commands import their dependencies lazily, to keep startup fast."""

import sys

import typer

from label_triage.errors import TriageError


def build_app() -> typer.Typer:
    """Return the Typer application with every command."""
    from label_triage.cli.connect import connect, disconnect
    from label_triage.cli.replay import replay
    from label_triage.cli.results import export, report, status, sync
    from label_triage.cli.service import doctor, password, serve, worker

    app = typer.Typer(
        help="Accurate crowd labels at minimum cost, on Label Studio Community Edition.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,  # they would print local variables, including the API token
    )
    for command in serve, worker, connect, sync, status, export, report, disconnect, doctor, password, replay:
        app.command()(command)
    return app


def main() -> None:
    """Run the CLI. A TriageError is printed to stderr and exits with status 1."""
    try:
        build_app()()
    except TriageError as error:
        print(error, file=sys.stderr)
        sys.exit(1)
