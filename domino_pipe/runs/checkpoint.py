"""Checkpoints: written whole or not at all, checked on reading, and never run as pickles."""

import io
import os
import zipfile
from pathlib import Path
from typing import Any

import torch

from domino_pipe.errors import DataError, warn
from domino_pipe.runtime.devices import Device, resolve_device
from domino_pipe.runtime.files import atomic_path, flush_to_disk

FORMAT, FORMAT_VERSION = "domino_pipe.checkpoint", 1
LATEST, PREVIOUS, BEST = "latest.pt", "previous.pt", "best.pt"


class TornCheckpoint(DataError):
    """The file is cut short or fails its checksum."""


def save_checkpoint(state: dict[str, Any], path: Path) -> None:
    """Writing `latest.pt` keeps the former one as `previous.pt`."""
    content = io.BytesIO()  # torch reports a full disk as a RuntimeError with no cause
    torch.save({"format": FORMAT, "format_version": FORMAT_VERSION, **state}, content)
    with atomic_path(path, durable=False, remedy="The earlier checkpoints are intact.") as temporary:
        temporary.write_bytes(content.getvalue())
        flush_to_disk(temporary)
        if path.name == LATEST and _is_whole(path):
            path.replace(path.with_name(PREVIOUS))


def load_checkpoint(path: str | os.PathLike[str], device: Device = "cpu") -> dict[str, Any]:
    """A checkpoint file, or a run folder's newest whole one, with its tensors on `device`, wherever it was written."""
    target, path = resolve_device(device), Path(path)
    state = _newest_whole(path) if path.is_dir() else _read(path)
    return state if target.type == "cpu" else _moved(state, target)


def has_checkpoint(run: Path) -> bool:
    return any((run / name).exists() for name in (LATEST, PREVIOUS, BEST))


def _newest_whole(run: Path) -> dict[str, Any]:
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


def _read(path: Path) -> dict[str, Any]:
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
    if not isinstance(state, dict) or state.get("format") != FORMAT:
        raise DataError(f"{path}: it is not a domino_pipe checkpoint. Give one that `train` wrote.")
    if state.get("format_version") != FORMAT_VERSION:
        raise DataError(
            f"{path}: its format version is {state.get('format_version')}, newer than version {FORMAT_VERSION}, which "
            "this release reads. Upgrade domino_pipe."
        )
    return state


def _moved(value: Any, device: torch.device) -> Any:
    if isinstance(value, dict):
        return {key: _moved(item, device) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_moved(item, device) for item in value)
    return value.to(device) if isinstance(value, torch.Tensor) else value
