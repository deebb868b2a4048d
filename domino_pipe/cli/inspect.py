"""Check raw files, a store or a run, and say what is in them."""

import argparse

from domino_pipe.cli.arguments import add_config
from domino_pipe.errors import DataError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH")
    add_config(parser)


def run(args: argparse.Namespace, overrides: list[str]) -> int:
    import yaml

    from domino_pipe.config.loading import load_config
    from domino_pipe.data.opening import holds_cases
    from domino_pipe.inspection.starter import starter_config
    from domino_pipe.inspection.survey import survey
    from domino_pipe.reports.inspection import run_text, survey_text
    from domino_pipe.runtime.files import local_path

    path = local_path(args.path, "what is inspected")
    if not path.exists():
        raise DataError(f"{path}: there is no such file or folder. Give raw files, a store or a run.")
    if path.suffix == ".pt" or any(path.glob("*.pt")):
        print(run_text(path))
        return 0
    is_raw = not holds_cases(path)
    if is_raw and path.is_file():
        raise DataError(f"{path}: this is one file of a case. Give the folder that holds it.")
    source = args.config
    if is_raw and source is None:
        source, notes = starter_config(path)
        print("\n".join(f"# {' '.join(note.split())}" for note in notes))
        print(yaml.safe_dump(source, sort_keys=False, allow_unicode=True))
    found = survey(path, load_config(source, overrides))
    print(survey_text(found))
    return 1 if found.unusable() else 0
