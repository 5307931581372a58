"""An issue in an export from the beads tracker, as a task."""

from typing import Any

USUAL_PRIORITY = 2  # there, 0 is the most urgent
_FINISHED = {"closed": "done", "tombstone": "cancelled"}
_SET_ASIDE = ("deferred", "pinned")  # as needs, these keep the task from ordinary workers
_CONTENT = ("description", "design", "acceptance_criteria", "notes", "issue_type", "labels", "assignee")


def is_issue(cells: dict[str, Any]) -> bool:
    links = cells.get("dependencies")
    has_links = isinstance(links, list) and any(isinstance(link, dict) for link in links)
    return has_links or cells.keys() >= {"id", "issue_type"}


def read_issue(issue: dict[str, Any]) -> tuple[dict[str, Any], list[tuple[str, str]]]:
    """Gives the task without its links, then each link's type and target. Raises `ValueError`."""
    links, status = issue.get("dependencies") or [], str(issue.get("status"))
    priority = issue.get("priority", USUAL_PRIORITY)
    if not (isinstance(links, list) and all(map(_is_link, links))):
        raise ValueError("each of its dependencies must have a depends_on_id")
    if type(priority) is not int:
        raise ValueError(f"its priority {priority!r} is not a whole number")
    is_held = status == "blocked" and not any(link.get("type", "blocks") == "blocks" for link in links)
    task = {
        "id": issue.get("id"),
        "title": issue.get("title"),
        "priority": USUAL_PRIORITY - priority,
        "payload": {name: issue[name] for name in _CONTENT if issue.get(name)} or None,
        "status": _FINISHED.get(status),
        "needs": [status] if status in _SET_ASIDE or is_held else None,
    }
    given = {field: value for field, value in task.items() if value is not None}
    return given, [(str(link.get("type", "blocks")), link["depends_on_id"]) for link in links]


def _is_link(link: object) -> bool:
    return isinstance(link, dict) and isinstance(link.get("depends_on_id"), str)
