"""A run's `metrics.jsonl`, and TensorBoard's copy of it when that is installed."""

import importlib.util
import json
from pathlib import Path
from typing import Any

from domino_pipe.runtime.files import write_text, writing

FILE_NAME = "metrics.jsonl"


def read_journal(run: Path) -> list[dict[str, Any]]:
    """Its records, without a last line that a kill tore."""
    path = run / FILE_NAME
    records = []
    for line in path.read_text(errors="replace").splitlines() if path.is_file() else []:
        try:
            records.append(json.loads(line))
        except ValueError:
            continue
    return [record for record in records if isinstance(record, dict) and "step" in record]


class Journal:
    def __init__(self, run: Path, step: int) -> None:
        """Drops the records after `step`: those steps are about to be done again."""
        self._path = run / FILE_NAME
        kept = [record for record in read_journal(run) if record["step"] <= step]
        write_text(self._path, "".join(json.dumps(record) + "\n" for record in kept))
        self._board: Any = None
        if importlib.util.find_spec("tensorboard") is not None:
            from torch.utils.tensorboard import SummaryWriter

            with writing(run / "tensorboard"):
                self._board = SummaryWriter(str(run / "tensorboard"), purge_step=step + 1)

    def add(self, record: dict[str, Any]) -> None:
        with writing(self._path), self._path.open("a") as file:
            file.write(json.dumps(record) + "\n")
            for name in record.keys() - {"step"} if self._board is not None else ():
                self._board.add_scalar(name, record[name], record["step"])

    def close(self) -> None:
        if self._board is not None:
            with writing(self._path.with_name("tensorboard")):
                self._board.close()
