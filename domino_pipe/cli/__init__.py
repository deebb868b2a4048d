"""The commands: parsing and printing only. Each imports what it needs, so that `--help` answers at once."""

import argparse
import atexit
import contextlib
import gc
import io
import logging
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from domino_pipe import __version__
from domino_pipe.errors import ConfigError, DataError, RankFailure, Stopped, log


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status: 1 for bad input, 128 plus the signal's number after a stop."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a case's name may hold letters that the terminal lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    atexit.register(gc.freeze)  # spares a last, slow search for cycles among the objects of torch and Numba
    parser = _parser()
    args, words = parser.parse_known_args(arguments)
    for word in words:
        if word.startswith("-") or not args.takes_overrides:
            parser.error(f"unrecognized argument: {word}")
    try:
        with _messages_on_stderr():
            return args.run_command(args, words) or 0
    except (DataError, ConfigError, RankFailure) as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr)
        return 1
    except Stopped as stop:
        print(stop, file=sys.stderr)
        return stop.exit_code
    except KeyboardInterrupt:
        print("Interrupted. What was finished is kept.", file=sys.stderr)
        return 130
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it again at exit
        return 141


def _count(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "domino-pipe", description="From raw CFD files to a trained surrogate and its predictions."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    def command(
        run: Any, summary: str, *paths: str, config: bool = False, overrides: str | None = None
    ) -> argparse.ArgumentParser:
        epilog = overrides and f"Any further key=value words {overrides}."
        sub = commands.add_parser(run.__name__.lstrip("_"), help=summary, description=summary, epilog=epilog)
        sub.set_defaults(run_command=run, takes_overrides=overrides is not None)
        for name in paths:
            sub.add_argument(name, type=Path, metavar=name.upper())
        if config:
            sub.add_argument(
                "--config", metavar="NAME|FILE", help="a preset's name, such as ahmed_rans, or a YAML file"
            )
        return sub

    def loads_a_run(sub: argparse.ArgumentParser) -> None:
        sub.add_argument("--out", type=Path, required=True, metavar="DIR", help="the folder for the results")
        sub.add_argument("--checkpoint", choices=("latest", "best"), default="latest")
        sub.add_argument("--model", metavar="MODULE:NAME", help="allow the import of the run's own model")
        sub.add_argument("--chunk-size", type=_count, default=8192, metavar="N", help="points per pass of the network")

    settings = "override the config, such as train.steps=100"
    demo = command(_demo, "Prepare, train, evaluate and predict on a small set of real cases.", overrides=settings)
    demo.add_argument("--out", type=Path, default=Path("demo"), metavar="DIR")
    command(
        _inspect, "Check raw files, a store or a run, and say what is in them.", "path", config=True, overrides=settings
    )
    command(_prepare, "Turn raw CFD files into a case store.", "raw", "store", config=True, overrides=settings)
    command(_cache, "Fill a store's cache now, instead of on first use.", "store", config=True, overrides=settings)
    train = command(_train, "Train a surrogate, or resume a run.", "store", config=True, overrides=settings)
    train.add_argument("--out", type=Path, required=True, metavar="RUN", help="the run's folder")

    evaluate = command(
        _evaluate,
        "Score a run, and write a report.",
        "run",
        "store",
        overrides="set data.device, data.cache_dir or data.curated",
    )
    loads_a_run(evaluate)
    evaluate.add_argument(
        "--split", choices=("train", "val", "test", "all"), help="default: val, or all in another store"
    )
    evaluate.add_argument("--volume-points", type=_count, metavar="N", help="score only N volume cells of each case")
    evaluate.add_argument("--export", action="store_true", help="write predicted, true and error fields")
    evaluate.add_argument("--no-report", action="store_true", help="skip report.html")

    predict = command(
        _predict,
        "Predict fields and forces for new shapes.",
        "run",
        overrides="are flow conditions, such as inlet_velocity=40",
    )
    predict.add_argument("files", nargs="+", metavar="FILE", help="an STL, or a surface or volume mesh to predict on")
    loads_a_run(predict)
    predict.add_argument("--only", choices=("surface", "volume"), help="predict one part")
    predict.add_argument("--geometry", type=Path, metavar="STL", help="the body's shape, for a mesh")
    predict.add_argument("--device", default="auto")
    return parser


def _is_first_rank() -> bool:
    from domino_pipe.distributed.launchers import detect_launch

    return detect_launch().rank == 0


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr, flush=True)  # looked up each time, since a progress bar replaces it


@contextlib.contextmanager
def _messages_on_stderr() -> Iterator[None]:
    handler, level = _Stderr(), log.level
    log.setLevel(logging.INFO if _is_first_rank() else logging.WARNING)
    log.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: log.warning(f"Warning: {message}")
            yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def _demo(args: argparse.Namespace, overrides: list[str]) -> None:
    from domino_pipe.demo import run_demo

    _print_scores(run_demo(args.out, overrides))
    print(f"\nFields and forces for an unseen STL: {args.out / 'prediction'}")
    print(f"Scores: {args.out / 'evaluation/metrics.json'}\nReport: {(args.out / 'evaluation/report.html').resolve()}")


def _inspect(args: argparse.Namespace, overrides: list[str]) -> int:
    from domino_pipe.inspection.survey import inspect

    return 0 if inspect(args.path, args.config, overrides, print) else 1


def _prepare(args: argparse.Namespace, overrides: list[str]) -> None:
    from domino_pipe.config.loading import load_config
    from domino_pipe.ingest.prepare import prepare

    prepare(args.raw, args.store, load_config(args.config, overrides))


def _cache(args: argparse.Namespace, overrides: list[str]) -> None:
    from domino_pipe.config.loading import load_config
    from domino_pipe.training.filling import fill_for_training

    fill_for_training(args.store, load_config(args.config, overrides))


def _train(args: argparse.Namespace, overrides: list[str]) -> None:
    from domino_pipe.training.loop import train

    train(args.store, args.out, args.config, overrides)


def _evaluate(args: argparse.Namespace, overrides: list[str]) -> None:
    from domino_pipe.evaluation.scoring import Options, evaluate

    options = Options(
        args.split, args.checkpoint, args.model, args.volume_points, args.chunk_size, args.export, not args.no_report
    )
    metrics = evaluate(args.run, args.store, args.out, options, overrides)
    if _is_first_rank():
        _print_scores(metrics)
        print(
            f"\nScores: {args.out / 'metrics.json'}"
            + (f"\nReport: {args.out / 'report.html'}" if options.report else "")
        )


def _predict(args: argparse.Namespace, conditions: list[str]) -> None:
    from domino_pipe.config.loading import parse_overrides
    from domino_pipe.inference.files import FilePredictor
    from domino_pipe.inference.trained import TrainedModel

    words = [*args.files, *conditions]
    files = [Path(word) for word in words if "=" not in word or Path(word).exists()]
    given = parse_overrides(word for word in words if Path(word) not in files)
    if not files:
        raise ConfigError("FILE: none was given. Name an STL or a mesh.")
    trained = TrainedModel(args.run, args.device, args.checkpoint, args.model)
    for row in FilePredictor(trained, args.only, args.geometry, args.chunk_size).predict(files, args.out, given):
        print(f"{row['case']}: Cd {row['cd']:.4f}, Cl {row['cl']:.4f}, drag {row['drag']:.4g}, lift {row['lift']:.4g}")
    print(f"Results: {args.out}")


def _print_scores(metrics: dict[str, Any]) -> None:
    from domino_pipe.evaluation.scores import SCORE_LABELS, shown

    title = f"{len(metrics['cases'])} case(s) of '{metrics['split']}'"
    print(f"{title:36}{'model':>9}{'trivial':>9}")
    for key, label in SCORE_LABELS.items():
        if metrics[key] is not None:
            print(f"{label:36}{shown(key, metrics[key]):>9}{shown(key, metrics['trivial'][key]):>9}")
