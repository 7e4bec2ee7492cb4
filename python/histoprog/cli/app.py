"""The table of commands. Only the one that is called is imported, so that it starts quickly."""

import errno
import os
from importlib import import_module
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperGroup

from histoprog.cli.options import fail
from histoprog.errors import HistoprogError

COMMANDS = {
    "Studies": {
        "run": "study",
        "samplesheet": "samplesheet",
        "predict": "study",
        "check": "check",
        "compare": "compare",
    },
    "Encoders": dict.fromkeys(
        ["encoders", "fetch-encoder", "encode-slides", "convert-hpl", "train-encoder"], "encoders"
    ),
    "One image at a time": dict.fromkeys(["dearray", "segment", "align", "cells"], "images"),
    "Simulated cohorts": dict.fromkeys(
        ["simulate", "simulate-regions", "simulate-tma"], "simulate"
    ),
    "Nextflow": {"nextflow": "study", "schema": "study"},
    "Stages, which the pipeline calls": {"plan": "stages"},
}
"""By their heading in `--help`, each command with its module. The stages follow the last."""
_NO_ROOM = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]
_PASSED_TO_NEXTFLOW: dict[str, Any] = {
    "context_settings": {"allow_extra_args": True, "ignore_unknown_options": True},
    "add_help_option": False,
}


class _Commands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        from histoprog.pipeline.plan import stages

        return [*(name for names in COMMANDS.values() for name in names), *stages()]

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        headings = [heading for heading, names in COMMANDS.items() if cmd_name in names]
        if headings:
            module = import_module(f"histoprog.cli.{COMMANDS[headings[0]][cmd_name]}")
            function = getattr(module, cmd_name.replace("-", "_"))
        else:
            from histoprog.cli.stages import stage_command
            from histoprog.pipeline.stage import stage_names

            if cmd_name not in stage_names():
                return None
            function, headings = stage_command(cmd_name), list(COMMANDS)
        single = typer.Typer(add_completion=False)
        settings = _PASSED_TO_NEXTFLOW if cmd_name in ("run", "check", "nextflow") else {}
        single.command(cmd_name, rich_help_panel=headings[-1], **settings)(function)
        return typer.main.get_command(single)

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except HistoprogError as error:
            fail(error)
        except Exception as error:
            # Libraries in other languages give the system's words, but no OSError.
            if not (cause := next((words for words in _NO_ROOM if words in str(error)), None)):
                raise
            fail(
                f"cannot write {getattr(error, 'filename', None) or 'a file'}, working in "
                f"{Path.cwd()}: {cause.lower()}. Make room there or raise the limit, and run "
                "again, with -resume if this is a study."
            )


app = typer.Typer(
    cls=_Commands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)


@app.callback()
def histoprog() -> None:
    """From whole-slide images and outcomes to a prognosis study. Start with `run`."""
