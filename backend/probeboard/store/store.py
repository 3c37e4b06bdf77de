"""The operations that change the database and the data folder together."""

from pathlib import Path

from sqlalchemy import Connection, delete, select, update
from sqlalchemy.exc import DBAPIError

from probeboard import migrations
from probeboard.core.errors import InputError, ProbeboardError
from probeboard.readers import find_dump
from probeboard.store import analyses, jobs, runs, schema
from probeboard.store.database import Database
from probeboard.store.errors import ConflictError
from probeboard.store.files import DataFolder
from probeboard.store.jobs import JobKind, JobStatus
from probeboard.store.pairings import delete_pairings
from probeboard.store.traces import delete_traces
from probeboard.store.uploads import Uploads
from probeboard.trace import Dump


class Store:
    """Opening a store brings its database up to date. Threads and processes may share one."""

    def __init__(self, data: Path, database_url: str | None = None) -> None:
        try:
            self.files = DataFolder(data)
        except OSError as error:
            raise InputError(data, f"it cannot be the data folder ({error.strerror})") from None
        self.files.sweep_scratch()
        self.uploads = Uploads(self.files.uploads)
        self.database = Database(database_url or f"sqlite:///{self.files.root / 'probeboard.db'}")
        try:
            with self.database.writing() as connection:
                migrations.upgrade(connection)
        except DBAPIError as error:
            where = self.database.engine.url.render_as_string()
            raise ProbeboardError(
                f"{where}: the database cannot be opened ({error.orig})"
            ) from None

    def add_files(self, name: str, label: str, folder: Path) -> int:
        """Queue the import of a folder in the scratch space, which the run takes over."""
        with self.database.writing() as connection:
            run = runs.create(connection, name, label, None, None)
            self.files.adopt(run, folder)
        return run

    def add_in_place(self, name: str, path: Path) -> int:
        with self.database.writing() as connection:
            return runs.create(connection, name, str(path), path, None)

    def commit_upload(self, upload: str) -> int:
        """Queue the import of a finished upload. Doing so again gives the same run."""
        with self.database.writing() as connection:
            run = runs.of_upload(connection, upload)
            if run is None:
                manifest = self.uploads.manifest(upload)
                if gaps := self.uploads.gaps(upload):
                    first = manifest.files[gaps[0].file].path
                    raise ConflictError(
                        f"{len(gaps):,} files have not arrived whole, such as {first}."
                    )
                run = runs.create(connection, manifest.name, manifest.label, None, upload)
                self.files.adopt(run, self.uploads.folder(upload))
        self.uploads.remove(upload)
        return run

    def open_dump(self, run: int) -> Dump:
        with self.database.reading() as connection:
            origin = runs.origin(connection, run)
        if origin.path:
            return find_dump(origin.path, origin.label, confined=True)
        return find_dump(self.files.dump_path(run, origin.label), origin.label)

    def end_job(self, job: int, status: JobStatus, error: str | None = None) -> bool:
        """Fail or cancel a job, and drop what it had stored. False if it had already ended."""
        with self.database.writing() as connection:
            if not jobs.end(connection, job, status, error):
                return False
            if connection.scalar(select(schema.jobs.c.kind).filter_by(id=job)) != JobKind.IMPORT:
                delete_pairings(connection, analyses.of_job(connection, job)[0])
                return True
            run = runs.of_job(connection, job)
            delete_traces(connection, run)
            connection.execute(update(schema.runs).filter_by(id=run).values(upload_id=None))
        self.files.remove(run)
        return True

    def delete_analysis(self, kind: JobKind, analysis: int) -> None:
        with self.database.writing() as connection:
            _delete_analysis(connection, analyses.job_of(connection, kind, analysis))

    def delete_run(self, run: int) -> None:
        """With every analysis of it. The files of a dump registered in place are left alone."""
        with self.database.writing() as connection:
            job = runs.job_of(connection, run)
            jobs.end(connection, job, JobStatus.CANCELLED)
            for reader in analyses.jobs_reading(connection, run):
                _delete_analysis(connection, reader)
            delete_traces(connection, run)
            connection.execute(delete(schema.runs).filter_by(id=run))
            jobs.remove(connection, job)
        self.files.remove(run)


def _delete_analysis(connection: Connection, job: int) -> None:
    jobs.end(connection, job, JobStatus.CANCELLED)
    delete_pairings(connection, analyses.of_job(connection, job)[0])
    connection.execute(delete(schema.analyses).filter_by(job_id=job))
    jobs.remove(connection, job)
