"""Sending one message through apprise, within the limits and conventions of its service."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from calibayes.errors import printable
from calibayes.extras import require_apprise

if TYPE_CHECKING:
    from apprise import NotifyBase

_TIMEOUT_SECONDS = 30

#: The services at which a message opens an incident, by scheme. Each has the URL parameter that
#: identifies an incident, or None if apprise cannot resolve incidents there.
_INCIDENT_PARAMETERS: dict[str, str | None] = {
    **dict.fromkeys(("pagerduty", "firehydrant", "goalerts", "ilert"), "dedup"),
    **dict.fromkeys(("incidentio", "opsimates", "squadcast"), "dedup"),
    **dict.fromkeys(("opsgenie", "jira"), "alias"),
    "pagertree": "thirdparty",
    "signl4": "external_id",
    "splunk": "entity_id",
    **dict.fromkeys(("betterstack", "spike", "xmatters"), None),
}


class Message(NamedTuple):
    """A notification to send to a chat, a mailbox or an on-call service."""

    title: str
    body: str
    kind: str  # One of apprise's message types: failure, warning, info or success.


class Service:
    """The service that an apprise URL names. `storage` is a folder for apprise's incident ids."""

    def __init__(self, url: str, storage: Path | None = None) -> None:
        require_apprise()
        from apprise import Apprise  # apprise is slow to import, and most monitors have no URL.

        logging.getLogger("apprise").propagate = False  # apprise would log parts of the URL.
        self._url, self._storage = url, storage
        plugin = Apprise.instantiate(url)
        scheme = plugin.secure_protocol if plugin else None
        scheme = scheme[0] if isinstance(scheme, tuple) else scheme
        self.is_usable = plugin is not None
        self.is_pager = scheme in _INCIDENT_PARAMETERS
        self._parameter = _INCIDENT_PARAMETERS.get(str(scheme))
        # If the URL names an incident itself, all problems share that incident.
        self.has_one_incident = self._sets(str(self._parameter))

    def send(self, message: Message, incident: str = "") -> bool:
        """Send an alert, and return whether it arrived. The kind "success" closes `incident`."""
        from apprise import Apprise

        plugin = self.configured(incident)
        resolves = self._parameter and getattr(plugin, "action", None) == "map"
        if self.is_pager and message.kind == "success" and not resolves:
            return True  # This service cannot resolve incidents, so the message would open one.
        body, title = printable(message.body), printable(message.title)
        result = Apprise(plugin).notify(body, title, message.kind, "text", timeout=_TIMEOUT_SECONDS)
        if plugin is not None:
            plugin.flush_store()
        return bool(result)

    def configured(self, incident: str) -> "NotifyBase | None":
        """Return apprise's plugin, with our defaults for the parameters that the URL leaves out."""
        from apprise import Apprise, AppriseAsset, OverflowMode

        defaults = {"action": "map", self._parameter: incident} if self._parameter else {}
        url = self._url
        for name, value in defaults.items():
            url += "" if self._sets(name) else f"{'&' if '?' in url else '?'}{name}={value}"
        # Opsgenie and Jira close an alert by the id that they gave it, which apprise must store.
        # Other plugins get no storage, because some would keep access tokens there.
        storage = str(self._storage) if self._parameter == "alias" and self._storage else None
        plugin = Apprise.instantiate(url, asset=AppriseAsset(storage_path=storage))
        if plugin is not None and not self._sets("overflow"):
            plugin.overflow_mode = OverflowMode.TRUNCATE
        return plugin

    def _sets(self, parameter: str) -> bool:
        pairs = self._url.partition("?")[2].lower().split("&")
        return any(pair.startswith(f"{parameter}=") for pair in pairs)
