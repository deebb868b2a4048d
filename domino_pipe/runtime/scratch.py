"""A temporary folder of the user's own: for scratch files, and for compiled code that has no better place."""

import os
import tempfile
from pathlib import Path


def private_folder(name: str) -> str:
    """A temporary folder that later runs find again. Only this user may open it, since it may hold code."""
    folder = Path(tempfile.gettempdir()) / f"domino_pipe-{name}-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    is_private = status.st_uid == os.getuid() and not status.st_mode & 0o077
    return str(folder) if is_private else tempfile.mkdtemp(prefix=f"{folder.name}-")
