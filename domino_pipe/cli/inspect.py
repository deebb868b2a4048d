"""Check raw files, a store or a run, and say what is in them."""

import argparse
import textwrap
from pathlib import Path

from domino_pipe.cli.arguments import add_config
from domino_pipe.errors import ConfigError, DataError, log


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH")
    parser.add_argument("--write-config", metavar="FILE", help="write a starter config for raw files")
    add_config(parser)


def run(args: argparse.Namespace, overrides: list[str]) -> int:
    from domino_pipe.data.cases.opening import holds_cases
    from domino_pipe.reports.inspection import run_text
    from domino_pipe.runtime.files import local_path
    from domino_pipe.store.stores import store_at

    if store_at(args.path).folder is None and args.write_config is None:
        return _survey(args.path, args.config, overrides)
    path = local_path(args.path, "raw data")
    if not path.exists():
        raise DataError(f"{path}: there is no such file or folder. Give raw files, a store or a run.")
    is_run = path.suffix == ".pt" or any(path.glob("*.pt"))
    is_raw = not is_run and not holds_cases(path)
    if is_raw and path.is_file():
        raise DataError(f"{path}: this is one file of a case. Give the folder that holds it.")
    if is_raw and args.config is None:
        return _start(path, args.write_config, overrides)
    if args.write_config is not None:
        raise ConfigError(
            "--write-config: it drafts a config for raw files that have none. Give those, and no --config."
        )
    if is_run:
        print(run_text(path))
        return 0
    return _survey(args.path, args.config, overrides)


def _survey(address: str, config: str | None, overrides: list[str]) -> int:
    from domino_pipe.config.loading import load_config
    from domino_pipe.inspection.survey import survey
    from domino_pipe.reports.inspection import survey_text

    found = survey(address, load_config(config, overrides))
    print(survey_text(found))
    return 1 if found.unusable() else 0


def _start(raw: Path, file: str | None, overrides: list[str]) -> int:
    """Prints a starter config, and as comments what was read with it, so that the whole is YAML."""
    from domino_pipe.inspection.draft import check_replaceable, write_config
    from domino_pipe.inspection.starter import starter_config
    from domino_pipe.inspection.survey import survey
    from domino_pipe.reports.inspection import survey_text
    from domino_pipe.runtime.files import local_path

    target = None if file is None else local_path(file, "--write-config")
    if target is not None:
        check_replaceable(target)
    draft = starter_config(raw, overrides)
    config = draft.config()
    print(draft.text(), flush=True)
    if target is not None:
        write_config(target, draft)
        log.info(f"The config is in {target}.")
    found = survey(raw, config)
    placeholders = [key for key in draft.open_keys() if key.startswith(("raw.conditions.", "raw.reference_pressure"))]
    print(textwrap.indent(survey_text(found, placeholders), "# "))
    if draft.open_keys():
        print(f"# Check the values that are marked SET: {', '.join(draft.open_keys())}.")
    return 1 if found.unusable() else 0
