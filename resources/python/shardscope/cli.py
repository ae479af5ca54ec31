"""The command line."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from .api import save
from .errors import CaptureError
from .folder import check_destination
from .job import Summary, join_records
from .ranks import check_options
from .records import Options
from .script import run_script


def counts(text: str) -> tuple[int, ...]:
    return tuple(int(word) for word in text.split(","))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m shardscope", description="Gets a Paddle job into Shardscope.")
    about = "Run an unchanged training script on one CPU, as each rank in turn, and write a scenario folder."
    add = parser.add_subparsers(required=True, dest="command").add_parser("capture", help=about, description=about)
    add.add_argument(
        "--ranks", "--trainers", type=int, required=True, metavar="N", help="how many ranks or trainers the job has"
    )
    add.add_argument("--servers", type=int, metavar="N", help="how many parameter servers it has (1)")
    add.add_argument(
        "--heter-workers", type=counts, default=(), metavar="N,N", help="the workers of each stage after the trainers'"
    )
    add.add_argument("--out", type=Path, required=True, metavar="FOLDER", help="a new folder, or an earlier capture")
    add.add_argument("--steps", type=int, default=Options.steps, metavar="N", help="batches to keep (%(default)s)")
    add.add_argument(
        "--timeout", type=float, default=Options.timeout, metavar="SECONDS", help="for each rank (%(default)s)"
    )
    add.add_argument("--verbose", action="store_true", help="show what the script prints, and tracebacks")
    add.add_argument("script", type=Path, help="the training script")
    add.add_argument("arguments", nargs=argparse.REMAINDER, help="passed to the script").required = False
    return parser


def main(argv: Sequence[str]) -> int:
    arguments = _parser().parse_args(argv)
    options = Options(**{field.name: getattr(arguments, field.name) for field in fields(Options)})
    folder = arguments.out.resolve()  # the script may change directory
    try:
        check_options(options)
        check_destination(folder)
        records = run_script(arguments.script, arguments.arguments, options)
        _report(save(join_records(records, options.steps), folder, options), arguments.out)
    except CaptureError as error:
        if options.verbose:
            print(error.details, end="", file=sys.stderr)
        print(f"shardscope: {error}", file=sys.stderr)
        if "Traceback" in error.details and not options.verbose:
            print("Add --verbose to see the script's output and the traceback.", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("shardscope: Interrupted.", file=sys.stderr)
        return 130
    return 0


def _report(summary: Summary, folder: Path) -> None:
    print(f"Captured {summary.kind}, Paddle {summary.paddle}. Ranks: {summary.ranks}. Steps: {summary.steps}.")
    for note in summary.notes:
        print(f"Note: {note}")
    print(f"The job:           shardscope {folder / 'scenario.yaml'}")
    if summary.has_rank_programs:
        print(f"Paddle's programs: shardscope {folder / 'ranks' / 'scenario.yaml'}")
