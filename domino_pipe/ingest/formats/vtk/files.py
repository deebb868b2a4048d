"""Reads mesh files through VTK, with only the arrays asked for, and turns VTK's log messages into errors."""

import contextlib
import os
import re
import threading
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyvista as pv
from vtkmodules.util.misc import calldata_type
from vtkmodules.vtkCommonCore import VTK_STRING, vtkCommand, vtkLogger, vtkOutputWindow
from vtkmodules.vtkCommonDataModel import vtkCompositeDataSet
from vtkmodules.vtkCommonExecutionModel import vtkAlgorithm, vtkStreamingDemandDrivenPipeline
from vtkmodules.vtkIOXML import (
    vtkXMLDataReader,
    vtkXMLPartitionedDataSetCollectionReader,
    vtkXMLPPolyDataReader,
    vtkXMLPStructuredGridReader,
)

from domino_pipe.errors import DataError
from domino_pipe.ingest.formats.openfoam import case_folder, latest_solution
from domino_pipe.ingest.formats.vtk.headers import SERIES_SUFFIXES, check_complete, latest_of_series
from domino_pipe.ingest.formats.vtk.ply import check_ply
from domino_pipe.ingest.formats.vtk.rules import MARKS

_OTHER_SPELLINGS = {".encas": ".case", ".xmf": ".xdmf", ".tec": ".dat"}
_NOT_IN_PYVISTA = {
    ".pvtp": vtkXMLPPolyDataReader,
    ".pvts": vtkXMLPStructuredGridReader,
    ".vtpc": vtkXMLPartitionedDataSetCollectionReader,
}
_SIGN_OF_DAMAGE = re.compile(
    r"(?i)premature|end of file|\bEOF\b|too short|(binary|ascii) data|[ne]compress|zlib|truncated"
)
_vtk_lock = threading.RLock()  # VTK's log, and the C libraries behind some formats, are global
os.register_at_fork(before=_vtk_lock.acquire, after_in_parent=_vtk_lock.release, after_in_child=_vtk_lock.release)


class NamedMesh(NamedTuple):
    name: str
    mesh: Any


class MeshFile(NamedTuple):
    blocks: list[NamedMesh]
    unread: list[str]  # arrays that the file has, but that were not asked for
    is_multiblock: bool
    time: float | None


@contextlib.contextmanager
def _collected_errors(path: Path) -> Iterator[list[str]]:
    messages: list[str] = []

    @calldata_type(VTK_STRING)
    def note(_: Any, event: str, text: Any) -> None:
        text = text.replace(str(path.parent / "_")[:-1], "") if isinstance(text, str) else "unreadable data"
        if "InformationKey" in text:  # a cached range that holds NaN or infinity; the data itself is checked later
            return
        if event == "ErrorEvent" or re.search(r"(?i)error|premature|unexpected|end of file|EOF|mismatch", text):
            messages.append(re.sub(r"^.*?line \d+\s|\w* ?\((0x\w+|nullptr)\): ", "", " ".join(text.split()))[:200])

    former, verbosity = vtkOutputWindow.GetInstance(), vtkLogger.GetCurrentVerbosityCutoff()
    window = vtkOutputWindow()
    window.SetDisplayModeToNever()
    for event in (vtkCommand.ErrorEvent, vtkCommand.WarningEvent):
        window.AddObserver(event, note)
    vtkOutputWindow.SetInstance(window)
    vtkLogger.SetStderrVerbosity(vtkLogger.VERBOSITY_OFF)
    try:
        yield messages
    finally:
        vtkOutputWindow.SetInstance(former)
        vtkLogger.SetStderrVerbosity(verbosity)


def read_mesh_file(path: Path, arrays: Collection[str] | None) -> MeshFile:
    """A mesh file or an OpenFOAM case folder, at its latest time. `arrays=None` reads them all."""
    check_complete(path)
    if path.suffix.lower() in SERIES_SUFFIXES:
        return _read_series(path, arrays)
    arrays = None if arrays is None else [*arrays, *MARKS]
    with _vtk_lock, _collected_errors(path) as messages:
        try:
            reader, unread = _reader(path, arrays)
            data, time = _at_latest_time(reader)
        except DataError:
            raise
        except (OSError, ValueError, RuntimeError, ImportError) as error:
            messages.append(str(error))
        if any('element type "g_' in message for message in messages):
            raise DataError(f"{path}: values on EnSight's ghost elements are not supported. Export it without ghosts.")
        for message in filter(_SIGN_OF_DAMAGE.search, messages):
            raise DataError(f"{path}: it is truncated or corrupt ({message}). Copy or export it again.")
        if messages or data is None:
            raise cannot_read(path, messages[0] if messages else "it gave no data")
    blocks = list(_blocks(data, "", path))
    if not blocks:
        raise DataError(f"{path}: VTK finds no cells in it: it is empty or truncated. Copy or export it again.")
    if path.suffix.lower() == ".ply":
        check_ply(path, data.GetPolys().GetNumberOfConnectivityIds())
    return MeshFile(blocks, unread, any(block.name for block in blocks), time)


def cannot_read(path: Path, cause: str) -> DataError:
    """For a file in which no damage was found."""
    return DataError(
        f"{path}: VTK cannot read it as a mesh ({cause}). Export it in another format, such as VTU or VTP; "
        "or if it is a copy, compare it with the original."
    )


def _read_series(path: Path, arrays: Collection[str] | None) -> MeshFile:
    time, paths = latest_of_series(path)
    files = [read_mesh_file(member, arrays) for member in paths]
    if path.suffix.lower() == ".series":
        return files[-1]._replace(time=time)
    blocks = [
        NamedMesh(f"Block-{place:02}/{name}".rstrip("/"), mesh)
        for place, file in enumerate(files)
        for name, mesh in file.blocks
    ]
    return MeshFile(blocks, [name for file in files for name in file.unread], True, time)


def _reader(path: Path, arrays: Collection[str] | None) -> tuple[Any, list[str]]:
    """VTK's reader, and the arrays that it was told to skip."""
    if folder := case_folder(path):
        return _openfoam_reader(folder, arrays)
    suffix = path.suffix.lower()
    if suffix in _NOT_IN_PYVISTA:
        plain = _NOT_IN_PYVISTA[suffix]()
        plain.SetFileName(str(path))
        return plain, []
    try:
        reader = pv.get_reader(path, force_ext=_OTHER_SPELLINGS.get(suffix, suffix))
    except ValueError:
        raise DataError(
            f"{path}: files of type '{path.suffix}' cannot be read. Export it as VTK, EnSight, CGNS or STL."
        ) from None
    if isinstance(reader, pv.CGNSReader):
        reader.enable_all_bases()
    if isinstance(reader.reader, vtkXMLDataReader):
        # A reader that hears of a change in its choice of arrays parses the whole file again.
        for choice in (reader.reader.GetCellDataArraySelection(), reader.reader.GetPointDataArraySelection()):
            choice.RemoveObservers(vtkCommand.ModifiedEvent)
    unread = []
    if arrays is not None and isinstance(reader, pv.PointCellDataSelection):
        for kind in ("cell", "point"):
            for name in getattr(reader, f"{kind}_array_names"):
                # CGNS may list a vector under the names of its components.
                stem = re.sub(r"_?[XYZ]$", "", name) if isinstance(reader, pv.CGNSReader) else name
                if name not in arrays and stem not in arrays:
                    getattr(reader, f"disable_{kind}_array")(name)
                    unread.append(name)
    return reader.reader, unread


def _openfoam_reader(folder: Path, arrays: Collection[str] | None) -> tuple[Any, list[str]]:
    latest = latest_solution(folder)
    reader = pv.POpenFOAMReader(str(folder / "system/controlDict"))
    reader.case_type = "reconstructed" if latest.parent == folder else "decomposed"
    reader.cell_to_point_creation = False
    reader.reader.Modified()
    reader.reader.UpdateInformation()
    for name in reader.patch_array_names:
        (reader.disable_patch_array if name.startswith("group/") else reader.enable_patch_array)(name)
    # VTK lists the fields of the first time, and reads any further ones that the latest has.
    fields = sorted(file.name.removesuffix(".gz") for file in latest.iterdir() if file.is_file())
    unread = [name for name in fields if arrays is not None and name not in arrays]
    for name in unread:
        reader.disable_cell_array(name)
    return reader.reader, unread


def _at_latest_time(reader: Any) -> tuple[Any, float | None]:
    """Left alone, VTK gives the first time, and pyvista offers a choice for only some formats."""
    times = None
    if isinstance(reader, vtkAlgorithm):
        reader.UpdateInformation()
        times = reader.GetOutputInformation(0).Get(vtkStreamingDemandDrivenPipeline.TIME_STEPS())
    if times:
        reader.UpdateTimeStep(max(times))
    else:
        reader.Update()
    return reader.GetOutputDataObject(0), max(times) if times else None


def _blocks(data: Any, name: str, path: Path) -> Iterator[NamedMesh]:
    """Blocks have names of their own. The pieces of one, as the ranks of a solver leave them, share its name."""
    if data is None or data.IsA("vtkTable"):
        return
    if data.IsA("vtkDataSet"):
        if data.GetNumberOfPoints():
            yield NamedMesh(name, pv.wrap(data))
    elif data.IsA("vtkDataObjectTree"):
        for place in range(data.GetNumberOfChildren()):
            label = data.GetChildMetaData(place).Get(vtkCompositeDataSet.NAME()) or place
            own = name if data.IsA("vtkPartitionedDataSet") else f"{name}/{label}".lstrip("/")
            yield from _blocks(data.GetChild(place), own, path)
    else:
        raise cannot_read(path, f"it holds a {data.GetClassName()}")
