"""Checkpoints: written whole or not at all, checked on reading, and never run as pickles."""

import contextlib
import io
import os
import pickle
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import xxhash
from torch.utils._pytree import tree_map_only

from domino_pipe.errors import DataError, warn
from domino_pipe.runs.description import FORMAT, FORMAT_VERSION, Checkpoint, check_format, upgraded
from domino_pipe.runtime.devices import Device, resolve_device
from domino_pipe.runtime.files import atomic_path, local_path
from domino_pipe.runtime.memory import require_memory

LATEST, PREVIOUS, BEST = "latest.pt", "previous.pt", "best.pt"
_INTACT = "The earlier checkpoints are intact."


class TornCheckpoint(DataError):
    """The file is missing, unreadable, cut short or damaged, so another of the run's may serve."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path}: it {cause}. Give a run folder, or another of its checkpoints.")
        self.cause = cause


def save_checkpoint(state: Mapping[str, Any], path: Path) -> None:
    """Writing `latest.pt` first copies the former one to `previous.pt`, so that a reader always finds both."""
    values = {**state, "format": FORMAT, "format_version": FORMAT_VERSION}
    values.pop("as_stored", None)  # reading gives it anew
    content = io.BytesIO()  # torch reports a full disk as a RuntimeError with no cause
    torch.save(values | {"checksum": _checksum(values)}, content)
    with atomic_path(path, remedy=_INTACT) as temporary:
        temporary.write_bytes(content.getbuffer())
        if path.name == LATEST:
            with contextlib.suppress(TornCheckpoint):
                former = _checked_archive(path)
                with atomic_path(path.with_name(PREVIOUS), remedy=_INTACT) as copy:
                    copy.write_bytes(former.getbuffer())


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
    return state if target.type == "cpu" else tree_map_only(torch.Tensor, lambda tensor: tensor.to(target), state)


def has_checkpoint(run: Path) -> bool:
    return any((run / name).exists() for name in (LATEST, PREVIOUS, BEST))


def _newest_whole(run: Path) -> Checkpoint:
    faults: list[str] = []
    for name in (LATEST, PREVIOUS, BEST):
        try:
            state = _read(run / name)
        except TornCheckpoint as fault:
            faults.append(f"{name} {fault.cause}")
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


def _checked_archive(path: Path) -> io.BytesIO:
    """The file's entries, read from one open file and held to their CRCs, in a new archive.

    torch.load looks at no CRC, and it heeds fields of a zip's index that no CRC covers. So it never gets the file.
    """
    try:
        require_memory(3 * path.stat().st_size, f"{path}: reading it", "Use a machine with more memory.")
        content = path.read_bytes()
    except FileNotFoundError:
        raise TornCheckpoint(path, "is missing") from None
    except OSError as error:
        raise TornCheckpoint(path, f"cannot be read ({error.strerror})") from None
    checked = io.BytesIO()
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive, zipfile.ZipFile(checked, "w") as copy:
            for name in archive.namelist():
                copy.writestr(name, archive.read(name))
    except MemoryError:
        raise
    except Exception as error:  # zipfile has no one error for damage
        cause = f"is cut short or damaged ({error})" if content.startswith(b"PK") else "is damaged, or is no checkpoint"
        raise TornCheckpoint(path, cause) from None
    checked.seek(0)
    return checked


def _read(path: Path) -> Checkpoint:
    try:
        state = torch.load(_checked_archive(path), map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise DataError(
            f"{path}: it holds more than tensors and plain values, and its pickle was not run. Give a checkpoint that "
            "`train` wrote."
        ) from None
    except (RuntimeError, EOFError) as error:
        raise TornCheckpoint(path, f"is damaged, or is no checkpoint ({str(error).splitlines()[0][:120]})") from None
    # Versions 1 to 3 have no checksum, and neither has what a user loaded, changed and saved.
    recorded = state.pop("checksum", None) if isinstance(state, dict) else None
    check_format(state, path)
    if recorded is not None and recorded != _checksum(state):
        raise TornCheckpoint(path, "is damaged or was edited: its values are not those that `train` saved")
    return upgraded(state)


def _checksum(state: Mapping[str, Any]) -> str:
    """Of every key and value, whatever device a tensor is on."""
    found = xxhash.xxh3_128()

    def add(value: Any) -> None:
        if isinstance(value, torch.Tensor):
            found.update(f"{value.dtype}{list(value.shape)}".encode())
            flat = torch.empty(value.numel(), dtype=value.dtype, device="cpu")
            found.update(flat.copy_(value.detach().to_dense().reshape(-1)).view(torch.uint8).numpy().data)
        elif isinstance(value, Mapping):
            add(list(value.items()))
        elif isinstance(value, set):
            add(sorted(map(repr, value)))
        elif isinstance(value, list | tuple):
            found.update(f"[{len(value)}".encode())
            for item in value:
                add(item)
        else:
            found.update(f"{value!a},".encode())

    add(state)
    return found.hexdigest()
