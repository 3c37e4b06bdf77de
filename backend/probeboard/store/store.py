"""The operations that change the database and the data folder together."""

import uuid
from dataclasses import replace
from pathlib import Path

from sqlalchemy import Connection, delete, insert, select, update
from sqlalchemy.exc import DBAPIError

from probeboard import migrations
from probeboard.core.errors import InputError, ProbeboardError
from probeboard.core.messages import Message
from probeboard.core.warnings import Warn
from probeboard.readers import find_dump
from probeboard.store import analyses, jobs, runs, schema
from probeboard.store.database import Database
from probeboard.store.errors import ConflictError, UnavailableError
from probeboard.store.files import RECOVERED_MARK, DataFolder
from probeboard.store.intake import Intake
from probeboard.store.jobs import JobKind, JobStatus
from probeboard.store.pairings import delete_pairings
from probeboard.store.schema import installation
from probeboard.store.schema.trace_tables import is_recorded
from probeboard.store.traces import delete_traces
from probeboard.store.uploads import Receipt
from probeboard.trace import Dump

DATABASE_FILE = "probeboard.db"
CHECKSUMS_FILE = "backup.sha256"  # of a backup


class Store:
    """Opening a store brings its database up to date. Threads and processes may share one."""

    def __init__(
        self, data: Path, database_url: str | None = None, quota: int | None = None
    ) -> None:
        try:
            self.files = DataFolder(data)
        except OSError as error:
            raise InputError(data, f"it cannot be the data folder ({error.strerror})") from None
        self.database = Database(database_url or f"sqlite:///{self.files.root / DATABASE_FILE}")
        self.intake = Intake(self.database, self.files, quota)
        try:
            with self.files.lock("opening"), self.database.writing(alone=True) as connection:
                migrations.bring_up_to_date(connection, schema.metadata)
                self.files.pair_with(installation_of(connection))
        except (DBAPIError, UnavailableError) as error:
            where = self.database.engine.url.set(query={}).render_as_string()
            cause = error.orig if isinstance(error, DBAPIError) else error
            raise ProbeboardError(f"{where}: it cannot be opened. {cause}") from None
        (self.files.root / CHECKSUMS_FILE).unlink(missing_ok=True)  # a backup that is used changes

    def add_files(self, name: str, label: str, folder: Path, project: str | None = None) -> int:
        return self.intake.add_files(name, label, folder, project)

    def add_in_place(self, name: str, path: Path, project: str | None = None) -> int:
        with self.database.writing() as connection:
            run = runs.create(connection, name, str(path), path, None, project)
            self.files.vacate(run)
        return run

    def commit_upload(self, upload: str, *, live: bool = False) -> Receipt:
        """A run whose files it mends is imported and analysed again."""
        receipt = self.intake.commit(upload, live=live)
        if receipt.mended:
            self.files.parsed.forget(receipt.run)
            with self.database.reading() as connection:
                job = runs.job_of(connection, receipt.run)
            self.restart_job(job)
        return receipt

    def open_dump(self, run: int) -> Dump:
        """The run's dump. Of a growing run, it lists only the snapshots that are imported."""
        dump = self._open(run, Warn.STILL_RUNNING)
        listed = dump.snapshots
        if self.files.growing(run).is_dir():
            query = select(*schema.snapshots.c["step", "rank"]).filter_by(run_id=run)
            with self.database.reading() as connection:
                imported = set(map(tuple, connection.execute(query.where(is_recorded))))
                warnings = runs.get(connection, run).warnings
            listed = [one for one in listed if (one.step, one.rank) in imported]
            if lost := [*filter(runs.tells_of_a_lost_step, warnings)]:
                dump = replace(dump, warnings=lost + dump.warnings, complete=False)
        return replace(dump, snapshots=[self.files.parsed.recalling(run, one) for one in listed])

    def open_arrived(self, run: int) -> Dump:
        """The run's dump, with all that has arrived of it."""
        return self._open(run, None)

    def _open(self, run: int, if_live: Warn | None) -> Dump:
        with self.database.reading() as connection:
            origin = runs.origin(connection, run)
        if origin.path:
            return find_dump(origin.path, origin.label, confined=True)
        path = self.files.dump_path(run, origin.label, self.intake.room)
        with self.files.lock_run(run):  # so that no step is listed while it is half appended
            dump = find_dump(path, origin.label)
        return _still_running(dump, if_live) if origin.is_live else dump

    def end_job(self, job: int, status: JobStatus, error: str | None = None) -> bool:
        """Fail or cancel a job, and drop what it had stored. False if it had already ended.

        A growing run whose import fails keeps everything, and is tried again when it grows.
        Its import cannot be cancelled.
        """
        with self.database.writing(alone=True) as connection:
            if not jobs.end(connection, job, status, error):
                return False
            if jobs.is_growing(connection, job):
                if status is JobStatus.CANCELLED:
                    raise ConflictError("A live run keeps its steps. To be rid of it, delete it.")
                return True
            jobs.forget_tasks(connection, job)
            if not _is_import(connection, job):
                delete_pairings(connection, analyses.of_job(connection, job).id)
                return True
            run = runs.of_job(connection, job)
            for reader in analyses.jobs_reading(connection, run):
                analyses.restart(connection, reader)  # each then fails, and says why
            delete_traces(connection, run)
            connection.execute(update(schema.runs).filter_by(id=run).values(upload_id=None))
            if (self.files.folder_of(run) / RECOVERED_MARK).exists():
                self.files.vacate(run)
            self.files.mark_deleted(run)
        self.files.remove(run)
        return True

    def restart_job(self, job: int) -> None:
        """Its input changed, so drop what it had stored. A run's analyses are redone with it."""
        with self.database.writing(alone=True) as connection:
            if not _is_import(connection, job):
                analyses.restart(connection, job)
                return
            run = runs.of_job(connection, job)
            for reader in analyses.jobs_reading(connection, run):
                analyses.restart(connection, reader)
            delete_traces(connection, run)
            jobs.restart(connection, job)

    def delete_analysis(self, kind: str, analysis: int) -> None:
        self._make_room()
        with self.database.writing(alone=True) as connection:
            self._delete_analysis(connection, analyses.job_of(connection, kind, analysis))

    def delete_run(self, run: int) -> None:
        """With every analysis of it. The files of a dump registered in place are left alone."""
        with self.database.reading() as connection:
            runs.job_of(connection, run)  # an unknown run's files must not be marked
        self._make_room()
        self.files.mark_deleted(run)
        try:
            self._delete_rows(run)
        except UnavailableError:
            if not (self.database.is_sqlite and self.files.reserve.is_disk_full()):
                self.files.mark_deleted(run, False)
                raise
            self.files.remove(run)  # the reserve was too little, so the files make room
            self._delete_rows(run)
        self.files.remove(run)

    def _make_room(self) -> None:
        if self.files.reserve.is_disk_full():
            self.files.reserve.release_if_needed()
            self.files.forget_downloads()

    def _delete_rows(self, run: int) -> None:
        with self.database.writing(alone=True) as connection:
            job = runs.job_of(connection, run)
            for reader in analyses.jobs_reading(connection, run):
                self._delete_analysis(connection, reader)
            delete_traces(connection, run)
            connection.execute(delete(schema.runs).filter_by(id=run))
            jobs.remove(connection, job)

    def _delete_analysis(self, connection: Connection, job: int) -> None:
        analysis = analyses.of_job(connection, job).id
        delete_pairings(connection, analysis)
        connection.execute(delete(schema.analyses).filter_by(job_id=job))
        jobs.remove(connection, job)
        self.files.forget_downloads(analysis)


def installation_of(connection: Connection) -> str:
    name: str | None = connection.scalar(select(installation.c.name))
    if name is None:
        name = uuid.uuid4().hex
        connection.execute(insert(installation).values(name=name))
    return name


def _still_running(dump: Dump, warning: Warn | None) -> Dump:
    """Its files cannot tell a rank that runs from one that was killed, but its uploads do."""
    warnings = []
    for text in dump.warnings:
        if not (isinstance(text, Message) and text.code == Warn.NOT_ENDED.code):
            warnings.append(text)
        elif warning:
            warnings.append(warning.about(text.subject))
    beside = [_still_running(one, warning) for one in dump.beside]
    return replace(dump.excusing(lambda gap: gap.may_be_running), warnings=warnings, beside=beside)


def _is_import(connection: Connection, job: int) -> bool:
    return bool(connection.scalar(select(schema.jobs.c.kind).filter_by(id=job)) == JobKind.IMPORT)
