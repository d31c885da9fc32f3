"""A command that ends by itself, run inside the test's process, which saves starting one."""

from subprocess import CompletedProcess

from typer.testing import CliRunner

from spanjudge.cli.app import app


def invoke(*arguments, env=None):
    result = CliRunner().invoke(app, list(map(str, arguments)), env=env, catch_exceptions=False)
    return CompletedProcess(arguments, result.exit_code, result.stdout, result.stderr)
