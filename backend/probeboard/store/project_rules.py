"""The differences that a project expects. Its later comparisons use them as a rules file."""

import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from datetime import datetime, timezone
from typing import Any

from sqlalchemy import Connection, delete, insert, select

from probeboard.analysis.rules import SELECTORS, Rule
from probeboard.store.database import insert_row
from probeboard.store.errors import NotFoundError
from probeboard.store.schema import project_rules

OPTION = "project_rules"  # the key among a comparison's stored options


@dataclass(frozen=True, kw_only=True)
class ProjectRule(Rule):
    id: int
    project: str
    reason: str
    created_at: datetime


def listing(connection: Connection, project: str) -> list[ProjectRule]:
    """In the order in which they apply. As in a file, to ignore wins over a tolerance."""
    query = select(project_rules).filter_by(project=project).order_by(project_rules.c.id)
    return sorted(map(_view, connection.execute(query)), key=lambda rule: rule.tolerance is None)


def add(connection: Connection, project: str, rule: Rule, reason: str) -> ProjectRule:
    """It takes the place of a rule with the same patterns."""
    patterns = {selector: getattr(rule, selector) for selector in SELECTORS}
    connection.execute(delete(project_rules).filter_by(project=project, **patterns))
    values = {"project": project, "reason": reason, "created_at": time.time(), **asdict(rule)}
    new = insert_row(connection, insert(project_rules).values(**values))
    return _view(connection.execute(select(project_rules).filter_by(id=new)).one())


def remove(connection: Connection, rule: int) -> None:
    if not connection.execute(delete(project_rules).filter_by(id=rule)).rowcount:
        raise NotFoundError(f"There is no project rule {rule}.")


def stored(connection: Connection, project: str) -> list[dict[str, Any]]:
    """As a comparison keeps them, so that a later change cannot alter its downloads."""
    names = [field.name for field in fields(Rule)]
    return [{name: getattr(rule, name) for name in names} for rule in listing(connection, project)]


def of_options(options: Mapping[str, Any]) -> list[Rule]:
    return [Rule(**rule) for rule in options.get(OPTION, ())]


def _view(row: Any) -> ProjectRule:
    created_at = datetime.fromtimestamp(row.created_at, timezone.utc)
    return ProjectRule(**{**row._mapping, "created_at": created_at})
