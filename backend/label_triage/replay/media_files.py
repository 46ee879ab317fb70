"""The media files of a dataset."""

import re
import zipfile
from functools import cached_property
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from label_triage.errors import TriageError

MEDIA_ROOT_NAMES = ("images", "audio", "video", "pdf", "media", "upload")  # each may be a directory or a zip file
MAX_FILE_BYTES = 500 * 2**20
MAX_SUFFIX_COMPONENTS = 8

FileLocation = Path | tuple[zipfile.ZipFile, zipfile.ZipInfo]


class LocalMediaFetcher:
    """A Fetcher that resolves URLs to files in `directory` and its zip files. It never uses the network."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._media_roots = sorted(
            path
            for path in directory.iterdir()
            if path.name.lower().removesuffix(".zip") in MEDIA_ROOT_NAMES and path.exists()
        )

    @property
    def namespace(self) -> str | None:
        """A cache namespace derived from the zip files. None with a media directory, whose changes go undetected."""
        if not self._media_roots or any(root.is_dir() for root in self._media_roots):
            return None
        return repr([(str(root.resolve()), root.stat().st_size, root.stat().st_mtime_ns) for root in self._media_roots])

    @cached_property
    def _index(self) -> dict[str, FileLocation | None]:
        """The files by relative path and by each suffix of that path. An ambiguous suffix maps to None."""
        files: dict[str, FileLocation] = {}
        for root in self._media_roots:
            if root.is_dir():
                paths = filter(Path.is_file, root.rglob("*"))
                files |= {path.relative_to(self._directory).as_posix(): path for path in paths}
            else:
                archive = zipfile.ZipFile(root)
                files |= {f"{root.stem}/{entry.filename}": (archive, entry) for entry in archive.infolist()}
        files_by_suffix: dict[str, FileLocation | None] = {}
        for name, file in files.items():
            for suffix in [] if "__MACOSX" in name else _list_path_suffixes(name):
                files_by_suffix[suffix] = None if suffix in files_by_suffix else file
        return files_by_suffix | files

    def __call__(self, url: str) -> bytes:
        """Return the file whose path equals `url`, or else the one that shares the longest unambiguous suffix."""
        try:
            suffixes = _list_path_suffixes(url) + _list_path_suffixes(unquote(url))
            file = self._index.get(url) or next(filter(None, map(self._index.get, suffixes)), None)
            if file is None:
                file = self._resolve_relative_path(url)
            if (file.stat().st_size if isinstance(file, Path) else file[1].file_size) > MAX_FILE_BYTES:
                raise TriageError(f"{url} exceeds the limit of {MAX_FILE_BYTES // 2**20} MB.")
            return file.read_bytes() if isinstance(file, Path) else file[0].read(file[1])
        except (OSError, zipfile.BadZipFile) as error:
            raise TriageError(f"Cannot read {url[:100]} from {self._directory}: {error}.") from None

    def _resolve_relative_path(self, url: str) -> Path:
        path = PurePosixPath(url.replace("\\", "/"))
        if path.is_absolute() or ".." in path.parts or not (self._directory / path).is_file():
            raise TriageError(
                f"{url[:100]} is not among the dataset's files. Put it in a directory or zip file named images, audio "
                f"or media in {self._directory}."
            )
        return self._directory / path


def _list_path_suffixes(url: str) -> list[str]:
    """Return the case-folded suffixes of `url`, longest first: a/b/c.png, b/c.png, c.png."""
    components = re.split(r"[/\\]|\?d=", url.casefold())[-MAX_SUFFIX_COMPONENTS:]
    return ["/".join(components[start:]) for start in range(len(components))]
