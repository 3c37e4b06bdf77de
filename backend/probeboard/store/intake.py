"""The ways in which files become a run, within the quota.

A run is known by the SHA-256 of its files, which the server checks or works out itself. So no
stamp that a client makes up can pass different files off as a run that is already here.
"""

from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path

from filelock import Timeout

from probeboard.core.errors import InputError
from probeboard.core.packs import read_span
from probeboard.store import durable, jobs, runs
from probeboard.store.database import Database
from probeboard.store.errors import ConflictError, GoneError, NoRoomError
from probeboard.store.files import Arrival, DataFolder, size_of
from probeboard.store.growth import GrowingFolder
from probeboard.store.manifests import Manifest, ManifestFile
from probeboard.store.uploads import Gap, Receipt, Uploads, size_if_any


class Intake:
    def __init__(self, database: Database, files: DataFolder, quota: int | None) -> None:
        self.uploads = Uploads(files.uploads)
        self._database, self._files, self._quota = database, files, quota

    def add_files(self, name: str, label: str, folder: Path, project: str | None) -> int:
        """Queue the import of a folder in the scratch space, which the run takes over."""
        durable.sync_tree(folder)
        size = size_of(folder)
        with self._database.writing() as connection:
            run = runs.create(connection, name, label, None, None, project)
            self._files.adopt(run, folder, size, Arrival(name, label, project))
        return run

    def begin(self, manifest: Manifest, expected_run: int | None = None) -> tuple[str, list[Gap]]:
        """The upload's id, and what it has yet to send."""
        manifest.check()
        run = self._run_of(manifest.owner)
        if expected_run not in (None, run):
            raise GoneError(f"Run {expected_run} was deleted on the server.")
        if run is not None:
            manifest = self._without_held_bytes(run, manifest)
        upload = manifest.id
        with self._lock(upload):
            self.reserve(upload, manifest.size)
            return upload, self.uploads.begin(manifest)

    def commit(self, upload: str, *, live: bool = False) -> Receipt:
        """Queue the import of a finished upload. Doing so again gives the same run."""
        with self._lock(upload):
            if receipt := self.uploads.receipt(upload):
                return receipt
            manifest = self.uploads.seal(upload)
            try:
                receipt = self._take(manifest, self.uploads.folder(upload), live)
            except InputError:  # it can never be committed
                self.uploads.remove(upload)
                raise
            if manifest.key:  # a live run has thousands, and beginning one again costs nothing
                self.uploads.remove(upload)
            else:
                self.uploads.keep_receipt(upload, receipt)
        return receipt

    def cancel(self, upload: str) -> None:
        with self._lock(upload):
            self.uploads.remove(upload)

    def used_bytes(self) -> int:
        return self._files.stored_bytes() + self.uploads.reserved_bytes()

    def room(self) -> int | None:
        """What the quota leaves beside the stored runs."""
        return None if self._quota is None else max(self._quota - self._files.stored_bytes(), 0)

    def reserve(self, upload: str, size: int) -> None:
        """Hold that much of the quota for an upload. Idle uploads give way to it."""
        if self._quota is None:
            self.uploads.reserve(upload, size)
            return
        with self._files.lock("quota"):
            needed = self._files.stored_bytes() + size
            for idle in self.uploads.idle() if needed <= self._quota else ():
                if idle != upload and needed + self.uploads.reserved_bytes(upload) > self._quota:
                    with suppress(Timeout), self._lock(idle, timeout=0):
                        self.uploads.remove(idle)
            if (needed := needed + self.uploads.reserved_bytes(upload)) > self._quota:
                raise NoRoomError(
                    f"The server's quota is {self._quota:,} bytes, and this would take it to "
                    f"{needed:,}. Delete runs that are no longer needed."
                )
            self.uploads.reserve(upload, size)

    def _without_held_bytes(self, run: int, manifest: Manifest) -> Manifest:
        if manifest.key:
            with self._files.lock_run(run):
                return GrowingFolder(self._files.growing(run)).without_held_bytes(manifest)

        def start(file: ManifestFile) -> int:
            path = file.below(self._files.received(run))
            with suppress(OSError):
                is_comparable = file.is_hashed and size_if_any(path) == file.size
                if is_comparable and file.agrees_with(read_span(path, 0, file.size)):
                    return file.size
            return 0

        return replace(manifest, starts=durable.map_files(start, manifest.files))

    def _take(self, manifest: Manifest, staged: Path, live: bool) -> Receipt:
        run = self._run_of(manifest.owner) or self._unhashed_run_of(manifest, staged)
        if run is None:
            with self._files.lock("new-run"):
                if (run := self._run_of(manifest.owner)) is None:  # else another client came first
                    return Receipt(self._create(manifest, staged, live))
        if manifest.key:
            return self._append(run, manifest, staged, live)
        return Receipt(run, True, self._files.mend(run, staged, manifest.label))

    def _unhashed_run_of(self, manifest: Manifest, staged: Path) -> int | None:
        """A run of the first release is found by its files, and from then on by their hashes."""
        if manifest.key or any(manifest.starts):
            return None
        with self._database.reading() as connection:
            namesakes = runs.uploaded_as(connection, manifest.name, manifest.project)
        for run in namesakes:
            if self._files.is_unhashed_copy(run, staged, manifest.label):
                with self._database.writing() as connection:
                    runs.set_upload(connection, run, manifest.owner)
                return run
        return None

    def _create(self, manifest: Manifest, staged: Path, live: bool) -> int:
        if any(manifest.starts):
            raise ConflictError("The run that this upload adds to was deleted.")
        arrival = Arrival(manifest.name, manifest.label, manifest.project, manifest.owner)
        with self._database.writing() as connection:
            run = runs.create(
                connection, arrival.name, arrival.label, None, arrival.upload, arrival.project
            )
            if grows := manifest.key is not None:
                jobs.grow(connection, runs.job_of(connection, run), live=live)
            self._files.adopt(run, staged, manifest.size, arrival, grows=grows)
        if grows:
            with self._files.lock_run(run):
                GrowingFolder(self._files.growing(run)).log([(one, 0) for one in manifest.files])
        return run

    def _append(self, run: int, manifest: Manifest, staged: Path, live: bool) -> Receipt:
        with self._files.lock_run(run):
            before, folder = self._files.size(run), self._files.growing(run)
            try:
                added, mended = GrowingFolder(folder).append(manifest, staged)
                self._files.note_size(run, size_of(folder) if mended else before + added)
            except FileNotFoundError:
                raise ConflictError("The run that this upload adds to was deleted.") from None
        with self._database.writing() as connection:
            jobs.grow(connection, runs.job_of(connection, run), live=live, has_grown=added > 0)
        return Receipt(run, not added, mended)

    def _lock(self, upload: str, timeout: float = -1) -> AbstractContextManager[object]:
        """Uploads share 256 locks, since a lock's file can never safely be removed."""
        return self._files.lock(f"upload-{upload[:2]}", timeout)

    def _run_of(self, owner: str) -> int | None:
        with self._database.reading() as connection:
            return runs.of_upload(connection, owner)
