"""The list of all commands, in the order of `--help`, and the layout of their help."""

import os
import shutil
from collections.abc import Callable
from functools import wraps
from inspect import iscoroutinefunction
from typing import Annotated, Any

import typer
from typer.core import TyperArgument, TyperCommand

from spanjudge.cli.commands import (
    compare,
    datasets,
    experiments,
    files,
    judge,
    operations,
    people,
    server,
    stored_traffic,
    why,
)

_COMMANDS: dict[str, Callable[..., object]] = {
    "demo": server.demo,
    "serve": server.serve,
    "apply": files.apply,
    "export": files.export,
    "eval": files.evaluate,
    "extract": files.extract,
    "status": server.status,
    "doctor": server.doctor,
    "init": files.init,
    "schema": files.schema,
    "compare": compare.compare,
    "why": why.why,
    "explain": stored_traffic.explain,
    "preview": stored_traffic.preview,
    "backfill": stored_traffic.backfill,
    "erase": stored_traffic.erase,
    "audit": people.audit,
    "adopt-objects": operations.adopt_objects,
}
_GROUPS = {
    "sinks": operations.sinks_app,
    "dataset": datasets.app,
    "experiment": experiments.app,
    "judge": judge.app,
    "dead-letters": operations.dead_letters_app,
    "keys": operations.keys_app,
    "logins": people.logins_app,
}
_SCRIPTS = (".py", ".sh", ".js", ".ts")

app = typer.Typer(
    name="spanjudge",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="New here? Try `spanjudge demo`, and then `spanjudge init`.\n\n"
    "Exit status: 0 for success; 1 if a run failed, input was unreadable or the database was "
    "unreachable; 2 for bad usage or configuration; 3 if a quality requirement was not met.",
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("spanjudge", version("spanjudge"))
        raise typer.Exit


@app.callback()
def spanjudge(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Score an LLM application's OpenTelemetry traces as they happen."""


class _PlainHelpCommand(TyperCommand):
    """Shows arguments by name alone. Typer would add braces and Python's types."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        pieces = super().collect_usage_pieces(ctx)
        return [piece.replace("{", "").replace("}", "") for piece in pieces]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[Any]] = {"Arguments": [], "Options": []}
        for each in self.get_params(ctx):
            if not isinstance(each, TyperArgument):
                title = getattr(each, "rich_help_panel", None) or "Options"
                sections.setdefault(title, []).append(each.get_help_record(ctx))
            elif each.help:
                sections["Arguments"].append((each.metavar, each.help))
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)


class _EvalCommand(_PlainHelpCommand):
    """Takes what follows `--` for a command, unless it begins with a file that is no program."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]"]

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if "--" in args[:-1]:
            dashes = args.index("--")
            first = args[dashes + 1]
            if shutil.which(first) or first.endswith(_SCRIPTS) or not os.path.exists(first):  # noqa: PTH110
                args, ctx.meta[files.COMMAND] = args[:dashes], args[dashes + 1 :]
        may_have_command = files.COMMAND not in ctx.meta and any(map(shutil.which, args))
        try:
            return super().parse_args(ctx, args)
        except Exception as error:  # Typer does not export the class of an unknown option's error.
            if may_have_command and type(error).__name__ == "NoSuchOption":
                ctx.fail(f"{error}. {files.COMMAND_HINT}")
            raise


def _synchronous(command: Callable[..., Any]) -> Callable[..., None]:
    @wraps(command)
    def run(**arguments: object) -> None:
        from spanjudge.access import audit
        from spanjudge.cli import execution

        is_server = command in (server.serve, server.demo)
        with audit.default_author(audit.SERVER if is_server else audit.command_author()):
            execution.run(command(**arguments))

    return run


for name, function in _COMMANDS.items():
    app.command(name)(function)
for name, group in _GROUPS.items():
    app.add_typer(group, name=name, no_args_is_help=True)
for group in (app, *_GROUPS.values()):
    for command in group.registered_commands:
        command.cls = _EvalCommand if command.callback is files.evaluate else _PlainHelpCommand
        if iscoroutinefunction(command.callback):  # Typer cannot await.
            command.callback = _synchronous(command.callback)
