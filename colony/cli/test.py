"""colony test: play scenario files against temporary copies of their colonies."""

from pathlib import Path

import click


@click.command("test")
@click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--trace", "show_trace", is_flag=True, help="Print the trace of each step.")
@click.option("--allow-unsandboxed", is_flag=True, help="Run scripts where no sandbox is possible.")
def command(files: tuple[Path, ...], show_trace: bool, allow_unsandboxed: bool) -> None:
    """Test a colony offline by playing scenario FILES.

    Exits with 1 if a step fails, and with 2 if a file cannot be played at all.
    """
    import logging
    import sys

    import structlog

    from colony.runtime.disk.boot import BootError
    from colony.storage.database import DatabaseError
    from colony.testing.reading import ScenarioError
    from colony.testing.scenario import Scenario

    structlog.configure(
        wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING),
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )
    status = 0
    for file in files:
        try:
            scenario = Scenario.read(file)
            for step, trace in scenario.play(allow_unsandboxed=allow_unsandboxed):
                click.echo(f"{click.style('ok', fg='green')}   {file}:{step.line}: {step.title}")
                if show_trace:
                    click.echo(repr(trace))
        except ScenarioError as error:
            click.echo(error, err=True)
            status = 2
        except (BootError, DatabaseError, OSError) as error:
            click.echo(f"{file}: {error}", err=True)
            status = 2
        except (AssertionError, ValueError) as error:
            click.echo(f"{click.style('FAIL', fg='red')} {error}")
            status = status or 1
    sys.exit(status)
