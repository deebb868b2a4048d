"""Finds the arrays of a VTU or VTP file. It reads the tags alone, and leaps over the data between them."""

import re
from xml.etree import ElementTree

import numpy as np

from domino_pipe.ingest.formats.vtk.segments import JoinedFile
from domino_pipe.ingest.formats.vtk.xml_arrays import DECOMPRESSORS, EncodedBytes, Encoding, NotStreamable, XmlArray

NUMBER_TYPES = {
    f"{kind}{bits}": np.dtype(f"{kind[0].lower()}{bits // 8}")
    for kind, sizes in (("Int", (8, 16, 32, 64)), ("UInt", (8, 16, 32, 64)), ("Float", (32, 64)))
    for bits in sizes
}
_TAG = re.compile(rb"""<(VTKFile|DataArray|Array|AppendedData)\s(?:[^>"']|"[^"]*"|'[^']*')*+>\s*""")
_WINDOW_BYTES, _MOST_TAG_BYTES, _MOST_COMPONENTS = 1 << 16, 1 << 22, 1 << 10
_PLACE = "domino_pipe_origin"  # an attribute of our own: where an inline array begins


class XmlPiece:
    """The one piece of a file. It and its methods raise NotStreamable for all that they do not know.

    Attributes:
        kind: "UnstructuredGrid" or "PolyData".
        version: The file's, which says how it lays out polyhedra.
    """

    def __init__(self, file: JoinedFile) -> None:
        self.file = file
        try:
            root = ElementTree.fromstring(self._tags())
        except (ElementTree.ParseError, LookupError, ValueError):
            raise NotStreamable from None
        self.kind, self.version = root.get("type", ""), root.get("version", "0.1")
        grids = [grid for grid in root if grid.tag == self.kind and "TimeValues" not in grid.attrib]
        pieces = [piece for grid in grids for piece in grid.findall("Piece")]
        if root.tag != "VTKFile" or len(pieces) != 1 or not re.fullmatch(r"[012]\.[0-9]", self.version):
            raise NotStreamable
        self._piece = pieces[0]

    def count(self, what: str) -> int:
        """Of "Points", "Cells", "Polys" and the like."""
        return _whole_number(self._piece.get(f"NumberOf{what}", "0"))

    def names(self, section: str) -> dict[str, int]:
        """The arrays in "CellData", "PointData", "Cells" and the like, each with its number of components."""
        elements = self._piece.findall(f"{section}/*")
        return {own.get("Name", ""): _whole_number(own.get("NumberOfComponents", "1")) for own in elements}

    def array(self, section: str, name: str | None = None, rows: int | None = None) -> XmlArray:
        """The section's only array, or its only one of that name. It must have so many `rows`."""
        found = [own for own in self._piece.findall(f"{section}/DataArray") if name in (None, own.get("Name"))]
        if len(found) != 1 or found[0].get("type") not in NUMBER_TYPES or "TimeStep" in found[0].attrib:
            raise NotStreamable
        attributes = found[0].attrib
        width = _whole_number(attributes.get("NumberOfComponents", "1"))
        if not 0 < width <= _MOST_COMPONENTS:
            raise NotStreamable
        stored_type = NUMBER_TYPES[attributes["type"]].newbyteorder(self._encoding.word.byteorder)
        array = XmlArray(name or section, self._content(attributes), stored_type, width)
        if rows not in (None, len(array)):
            raise NotStreamable
        return array

    def _content(self, attributes: dict[str, str]) -> EncodedBytes:
        if attributes.get("format") == "binary" and _PLACE in attributes:
            return EncodedBytes(self.file, int(attributes[_PLACE]), self._encoding)
        if attributes.get("format") != "appended" or self._appended is None:
            raise NotStreamable
        origin, is_base64 = self._appended
        offset = _whole_number(attributes.get("offset", ""))
        return EncodedBytes(self.file, origin + offset, self._encoding._replace(is_base64=is_base64))

    def _tags(self) -> bytes:
        """The file without its binary data."""
        self._appended: tuple[int, bool] | None = None
        text, position = bytearray(), 0
        while len(text) < _MOST_TAG_BYTES:
            window = self.file.read(position, _WINDOW_BYTES)
            tag = _TAG.search(window)
            if tag is None or b"<!DOCTYPE" in window[: tag.start()]:
                if tag or not text or position + len(window) < self.file.size:
                    break
                return bytes(text + window)
            element = ElementTree.fromstring(tag[0].rstrip().removesuffix(b">").removesuffix(b"/") + b"/>")
            if element.tag == "VTKFile":
                self._encoding = _encoding_of(element)
            elif not text:
                break
            position += tag.end()
            if element.tag == "AppendedData":
                if window[tag.end() : tag.end() + 1] != b"_" or element.get("encoding") not in ("raw", "base64"):
                    break
                self._appended = position + 1, element.get("encoding") == "base64"
                return bytes(text + window[: tag.start()] + b"</VTKFile>")
            text += window[: tag.end(1)]
            if element.get("format") == "binary" and window[tag.end() : tag.end() + 1] != b"<":
                text += f' {_PLACE}="{position}"'.encode()
                position = EncodedBytes(self.file, position, self._encoding).end
                if not self.file.read(position, 256).lstrip().startswith(b"<"):  # as when base64 is cut into lines
                    break
            text += window[tag.end(1) : tag.end()]
        raise NotStreamable


def _encoding_of(root: ElementTree.Element) -> Encoding:
    """Raises LookupError for an unknown one."""
    order = {"LittleEndian": "<", "BigEndian": ">"}[root.attrib["byte_order"]]
    word = {"UInt32": "u4", "UInt64": "u8"}[root.get("header_type", "UInt32")]
    compressor = root.get("compressor")
    return Encoding(np.dtype(order + word), None if compressor is None else DECOMPRESSORS[compressor])


def _whole_number(text: str) -> int:
    if not re.fullmatch(r"\s*[0-9]{1,18}\s*", text, re.ASCII):
        raise NotStreamable
    return int(text)
