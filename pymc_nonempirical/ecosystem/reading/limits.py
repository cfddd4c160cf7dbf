"""Refusing a file that is too large, or that would unpack to too much, before it is parsed."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

MOST_BYTES = 20 * 10**6  # far beyond any web: a larger file is a mistake
MOST_UNPACKED = 50 * 10**6  # a workbook's XML is many times the size of its table

_PACKINGS: dict[bytes, Callable] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}


def check_size(path: Path) -> None:
    """Refuse a file that is too large as it stands."""
    if path.stat().st_size > MOST_BYTES:
        raise ValueError(f"It is over {MOST_BYTES // 10**6} MB. Copy out the table to read.")


def check_unpacked(size: int, most: int = MOST_BYTES) -> None:
    """Refuse contents of this many bytes if they are too many."""
    if size > most:
        raise ValueError(
            f"It unpacks to over {most // 10**6} MB. Save the network in a file of its own."
        )


def check_archive(path: Path) -> None:
    """Refuse a zip archive by the sizes that it declares, beyond which `zipfile` never reads."""
    check_size(path)
    try:
        with zipfile.ZipFile(path) as archive:
            check_unpacked(sum(part.file_size for part in archive.infolist()), MOST_UNPACKED)
    except zipfile.BadZipFile as error:
        raise ValueError(f"It is not an Excel workbook ({error}). Save it again.") from None


def unpacked(path: Path) -> bytes:
    """Return a file's contents, without any compression by gzip, bzip2 or xz."""
    check_size(path)
    data = path.read_bytes()
    for magic, unpack in _PACKINGS.items():
        if data.startswith(magic):
            try:
                data = unpack(io.BytesIO(data)).read(MOST_BYTES + 1)
            except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
                raise ValueError(f"It is damaged ({error}). Save it again.") from None
            break
    check_unpacked(len(data))
    if data.startswith(tuple(_PACKINGS)):
        raise ValueError("It is compressed twice. Unpack it once.")
    return data
