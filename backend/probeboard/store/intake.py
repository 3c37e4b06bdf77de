"""The ways in which files become a run, within the quota."""

from pathlib import Path

from probeboard.store import growth, jobs, runs
from probeboard.store.database import Database
from probeboard.store.errors import ConflictError, GoneError, NoRoomError
from probeboard.store.files import DataFolder, size_of
from probeboard.store.manifests import Manifest
from probeboard.store.uploads import Gap, Uploads


class Intake:
    def __init__(self, database: Database, files: DataFolder, quota: int | None) -> None:
        self.uploads = Uploads(files.uploads)
        self._database, self._files, self._quota = database, files, quota

    def add_files(self, name: str, label: str, folder: Path, project: str | None) -> int:
        """Queue the import of a folder in the scratch space, which the run takes over."""
        size = size_of(folder)
        self.require_room(size)
        with self._database.writing() as connection:
            run = runs.create(connection, name, label, None, None, project)
            self._files.adopt(run, folder, size)
        return run

    def begin(self, manifest: Manifest, expected_run: int | None = None) -> tuple[str, list[Gap]]:
        """The upload's id, and what it has yet to send."""
        manifest.check()
        run = self._run_of(manifest.owner)
        if expected_run not in (None, run):
            raise GoneError(f"Run {expected_run} was deleted on the server.")
        if run is not None and not manifest.key:
            return manifest.id, []
        if run is not None:
            with self._files.lock_run(run):
                manifest = growth.without_held_bytes(manifest, self._files.growing(run))
        self.require_room(manifest.size, manifest.id)
        return manifest.id, self.uploads.begin(manifest)

    def commit(self, upload: str, *, live: bool = False) -> int:
        """Queue the import of a finished upload. Doing so again gives the same run."""
        run = self._run_of(upload)
        if run is None:
            manifest = self.uploads.manifest(upload)
            run = self._run_of(manifest.owner)
            if run is None:
                run = self._create(upload, manifest, live)
            elif manifest.key:
                self._append(run, upload, live)
        self.uploads.remove(upload)
        return run

    def used_bytes(self, apart_from: str | None = None) -> int:
        stored = sum(map(self._files.size, self._files.runs()))
        return stored + self.uploads.promised_bytes(apart_from)

    def require_room(self, size: int, upload: str | None = None) -> None:
        if self._quota is not None and (used := self.used_bytes(upload)) + size > self._quota:
            raise NoRoomError(
                f"The server's quota is {self._quota:,} bytes, and this would take it to "
                f"{used + size:,}. Delete runs that are no longer needed."
            )

    def _create(self, upload: str, manifest: Manifest, live: bool) -> int:
        with self._files.lock("new-run"):
            if (run := self._run_of(manifest.owner)) is not None:  # another client came first
                if manifest.key:
                    self._append(run, upload, live)
                return run
            self.uploads.whole_manifest(upload)
            if any(manifest.starts):
                raise ConflictError("The run that this upload adds to was deleted.")
            with self._database.writing() as connection:
                run = runs.create(
                    connection,
                    manifest.name,
                    manifest.label,
                    None,
                    manifest.owner,
                    manifest.project,
                )
                if grows := manifest.key is not None:
                    jobs.grow(connection, runs.job_of(connection, run), live=live)
                self._files.adopt(run, self.uploads.folder(upload), manifest.size, grows=grows)
        return run

    def _append(self, run: int, upload: str, live: bool) -> None:
        with self._files.lock_run(run):
            manifest = self.uploads.whole_manifest(upload)
            before = self._files.size(run)
            try:
                added = growth.append(
                    manifest, self.uploads.folder(upload), self._files.growing(run)
                )
                self._files.note_size(run, before + added)
            except FileNotFoundError:
                raise ConflictError("The run that this upload adds to was deleted.") from None
        with self._database.writing() as connection:
            jobs.grow(connection, runs.job_of(connection, run), live=live)

    def _run_of(self, owner: str) -> int | None:
        with self._database.reading() as connection:
            return runs.of_upload(connection, owner)
