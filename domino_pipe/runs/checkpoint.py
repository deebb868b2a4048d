"""Checkpoints: written whole or not at all, checked on reading, and never run as pickles."""

import io
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from domino_pipe.errors import DataError, warn
from domino_pipe.runs.description import FORMAT, FORMAT_VERSION, Checkpoint, upgraded
from domino_pipe.runtime.devices import Device, resolve_device
from domino_pipe.runtime.files import atomic_path, flush_to_disk, local_path

LATEST, PREVIOUS, BEST = "latest.pt", "previous.pt", "best.pt"


class TornCheckpoint(DataError):
    """The file is cut short or fails its checksum."""


def save_checkpoint(state: Mapping[str, Any], path: Path) -> None:
    """Writing `latest.pt` keeps the former one as `previous.pt`."""
    content = io.BytesIO()  # torch reports a full disk as a RuntimeError with no cause
    torch.save({**state, "format": FORMAT, "format_version": FORMAT_VERSION}, content)
    with atomic_path(path, durable=False, remedy="The earlier checkpoints are intact.") as temporary:
        temporary.write_bytes(content.getvalue())
        flush_to_disk(temporary)
        if path.name == LATEST and _is_whole(path):
            path.replace(path.with_name(PREVIOUS))


def load_checkpoint(path: str | os.PathLike[str], device: Device = "cpu") -> Checkpoint:
    """Reads a checkpoint, wherever and by whichever release it was written. Its pickle is never run.

    Args:
        path: A checkpoint file, or a run folder for its newest whole one.
        device: Where its tensors go.

    Returns:
        A dict with `step`, `model` (the weights), `config`, `split`, `normalization`, and the state to resume from.

    Raises:
        DataError: There is no whole checkpoint, or it is foreign or of a newer format version.
    """
    target, path = resolve_device(device), local_path(path, "a run")
    state = _newest_whole(path) if path.is_dir() else _read(path)
    return state if target.type == "cpu" else _moved(state, target)


def has_checkpoint(run: Path) -> bool:
    return any((run / name).exists() for name in (LATEST, PREVIOUS, BEST))


def _newest_whole(run: Path) -> Checkpoint:
    faults: list[str] = []
    for name in (LATEST, PREVIOUS, BEST):
        try:
            state = _read(run / name)
        except TornCheckpoint:
            faults.append(f"{name} is {'torn' if (run / name).exists() else 'missing'}")
            continue
        if faults:
            warn(
                f"{run}: {' and '.join(faults)}, so the last whole checkpoint is used: {name}, of step {state['step']}."
            )
        return state
    raise DataError(
        f"{run}: it holds no whole checkpoint ({', '.join(faults)}). Give a folder that `train` wrote, "
        "or train into a new one."
    )


def _is_whole(path: Path) -> bool:
    """torch.load does not look at the checksums that torch.save writes."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except Exception:
        return False


def _read(path: Path) -> Checkpoint:
    if not _is_whole(path):
        cause = "it is torn, or no checkpoint" if path.exists() else "there is no such file"
        raise TornCheckpoint(f"{path}: {cause}. Give a run folder, or another of its checkpoints.")
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise DataError(
            f"{path}: it holds more than tensors and plain values ({type(error).__name__}), "
            "and its pickle was not run. "
            "Give a checkpoint that `train` wrote."
        ) from None
    return upgraded(state, path)


def _moved(value: Any, device: torch.device) -> Any:
    if isinstance(value, dict):
        return {key: _moved(item, device) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_moved(item, device) for item in value)
    return value.to(device) if isinstance(value, torch.Tensor) else value
