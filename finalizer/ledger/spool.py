"""Settlements that the database could not take in time, kept in local files until any worker replays them."""

import logging
import os
import tempfile
from pathlib import Path

import msgspec

from finalizer.errors import SetupError
from finalizer.ledger.entries import Settlement

logger = logging.getLogger("roadie.ledger")


def spool_folder(configured: str | None, database_file: Path | None) -> Path:
    default = f"{database_file}-spool" if database_file else "roadie-spool"
    return Path(os.path.expanduser((configured or "").strip()) or default)


class Spool:
    def __init__(self, folder: Path, ledger_id: str) -> None:
        self._folder = folder.absolute()
        self._prefix = f"{ledger_id}-"
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            message = f"Cannot write to the spool folder {self._folder}: {error.strerror}. Set `ledger.spool_dir`."
            raise SetupError(message) from error

    def put(self, settlements: list[Settlement]) -> None:
        """A file gets its final name only once it is whole and on disk."""
        descriptor, name = tempfile.mkstemp(".part", self._prefix, self._folder)
        part = Path(name)
        try:
            with open(descriptor, "wb") as file:
                file.write(msgspec.json.encode(settlements))
                file.flush()
                os.fsync(descriptor)
            part.rename(part.with_suffix(".json"))
        finally:
            part.unlink(missing_ok=True)
        folder = os.open(self._folder, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    def files(self) -> list[Path]:
        return sorted(self._folder.glob(f"{self._prefix}*.json"))

    def load(self, file: Path) -> list[Settlement]:
        try:
            return msgspec.json.decode(file.read_bytes(), type=list[Settlement])
        except FileNotFoundError:  # another worker has replayed it
            return []
        except msgspec.DecodeError as error:
            logger.error("The spool file %s is damaged (%s), and is kept as .damaged", file, error)
            file.rename(file.with_suffix(".damaged"))
            return []
