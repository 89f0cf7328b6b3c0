"""Sending an entry of the monitor's history to Prefect, as an artifact and as events."""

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
from calibayes.monitor.status import slug
from calibayes.redaction import redact

_SECONDS_TO_DELIVER = 30  # This limit covers all attempts of Prefect's client together.


def announce(entry: Entry, dataset: str) -> None:
    """Send a monitor's history entry to Prefect. Raise TransientError if it is not accepted.

    An event that is sent a second time has the same id, so that automations can ignore it.
    """
    entry = entry.for_other_services()
    try:
        run_coro_as_sync(asyncio.wait_for(_deliver(entry, dataset), _SECONDS_TO_DELIVER))
    except Exception as error:  # The error may come from httpx, ssl, asyncio or Prefect.
        cause = shorten(str(error).partition("\n")[0]).rstrip(".") or "it timed out"
        raise TransientError(f"Prefect did not accept entry {entry.number}: {cause}.") from error


async def _deliver(entry: Entry, dataset: str) -> None:
    headline, *sentences = map(_escape_markdown, [entry.headline, *entry.sentences])
    artifact = MarkdownArtifact(
        markdown="\n".join([f"### {headline}", "", *(f"- {each}" for each in sentences)]),
        key=f"calibayes-{slug(dataset)}",
        description=headline,
    )
    async with get_client() as client:
        await artifact.acreate(client)  # A repeated artifact alerts nobody, so it goes first.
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
        # Prefect's `emit_event` only queues an event and never learns whether the server got it.
        body = [json.loads(each.model_dump_json()) for each in events]  # NaN becomes null.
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
    """Escape Markdown and join all lines, so that a user's text cannot change the formatting."""
    return re.sub(r"[\\<\[*_`~&]", r"\\\g<0>", printable(redact(text)).replace("\n", " "))
