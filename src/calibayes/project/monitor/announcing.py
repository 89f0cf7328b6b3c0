"""Tell Prefect of one entry of the ledger: an artifact, and events for its automations."""

import asyncio
import json
import re
import uuid

from prefect import get_client
from prefect.artifacts import MarkdownArtifact
from prefect.events import Event, Resource
from prefect.events.related import related_resources_from_run_context
from prefect.utilities.asyncutils import run_coro_as_sync

from calibayes.errors import TransientError, printable, shorten
from calibayes.monitor.records import Entry
from calibayes.redaction import redact

_SECONDS_TO_DELIVER = 30  # for all of the attempts that Prefect's client makes


def announce(entry: Entry, dataset: str) -> None:
    """Return once the server has accepted it all, or raise TransientError.

    An event keeps its id if it goes out twice.
    """
    entry = entry.without_quoted_rows()
    try:
        run_coro_as_sync(asyncio.wait_for(_deliver(entry, dataset), _SECONDS_TO_DELIVER))
    except Exception as error:  # of httpx, ssl, asyncio or Prefect itself
        cause = shorten(str(error).partition("\n")[0]).rstrip(".") or "it timed out"
        raise TransientError(f"Prefect did not take entry {entry.number}: {cause}.") from error


async def _deliver(entry: Entry, dataset: str) -> None:
    headline, *sentences = map(_escape_markdown, [entry.headline, *entry.sentences])
    artifact = MarkdownArtifact(
        markdown="\n".join([f"### {headline}", "", *(f"- {each}" for each in sentences)]),
        key=f"calibayes-{slug(dataset)}",
        description=headline,
    )
    async with get_client() as client:
        await artifact.acreate(client)  # first, since a repeated one wakes nobody
        related = await related_resources_from_run_context(client)
        events = [
            Event(
                event=f"calibayes.{name}",
                id=uuid.uuid5(uuid.UUID(entry.monitor), f"{entry.number} {name}"),
                resource=Resource({"prefect.resource.id": f"calibayes.monitor.{dataset}"}),
                related=related,
                payload=entry.model_dump(mode="json", include={"time", "kind", "check", "notes"}),
            )
            for name in _event_names(entry)
        ]
        # `emit_event` only queues an event, for a websocket on which the server acknowledges none.
        body = [json.loads(each.model_dump_json()) for each in events]  # with null for NaN
        await client.request("POST", "/events", json=body)


def _event_names(entry: Entry) -> list[str]:
    check = entry.check
    names = [f"check.{slug(check.status)}" if check else entry.kind]
    if check and check.action != "nothing":
        names.append(f"action.{slug(check.action)}")
    if entry.verdict in ("promoted", "rejected"):
        names.append(f"challenger.{entry.verdict}")
    return names


def _escape_markdown(text: str) -> str:
    """On one line, so that a file's name cannot start a heading or a list either."""
    return re.sub(r"[\\<\[*_`~&]", r"\\\g<0>", printable(redact(text)).replace("\n", " "))


def slug(text: str) -> str:
    return re.sub("[^a-z0-9]+", "-", text.lower()).strip("-")
