"""Publishes the log and the alarms to an MQTT broker. A broker that is down delays no decision."""

import contextlib
import hashlib
import socket
import ssl
import threading
import time
import urllib.parse
from typing import Any

import msgspec
import paho.mqtt.client as paho

from sip17_core.errors import UsageError
from sip17_line.exports.drift import Alarm
from sip17_line.station.core.line import Line
from sip17_line.station.store.store import Store

MEMORY = "mqtt"

_PORTS = {"mqtt": 1883, "mqtts": 8883}
_BATCH = 100
_POLL_SECONDS, _RETRY_SECONDS, _GOODBYE_SECONDS = 0.1, 1.0, 2.0


class _Lost(Exception):
    """Why the broker cannot be reached."""


class Publisher:
    """Sends to `PREFIX/decisions`, `PREFIX/alarms` and `PREFIX/online`. Names are never topics.

    The log is its queue, and the store remembers the last id that the broker has confirmed.
    """

    def __init__(self, line: Line, store: Store) -> None:
        """Checks `mqtt[s]://[user:password@]host[:port][/prefix]`, and connects to nothing yet."""
        url, self._line, self._journal = line.settings.mqtt or "", line, store.journal
        try:
            parts = self._url = urllib.parse.urlsplit(url)
            self._address = (parts.hostname or "", parts.port or _PORTS[parts.scheme])
            self._prefix = urllib.parse.unquote(parts.path).strip("/") or "sip17"
            wild = parts.query or "#" in url or set(self._prefix) & set("+#\0")
            if wild or not parts.hostname or parts.scheme not in _PORTS:
                raise ValueError(url)
        except (ValueError, KeyError):
            raise UsageError(  # Without the value, which may hold a password.
                "--mqtt is not a broker's address; write mqtt://[user:password@]host[:port][/prefix]"
                ", or mqtts:// for TLS, with no + or # in the prefix."
            ) from None
        # With the same id each time, the broker ends a dead session before the new one says `true`.
        place = f"{socket.gethostname()} {store.database.path.resolve()} {self._prefix}"
        self._name = f"sip17{hashlib.sha256(place.encode(errors='replace')).hexdigest()[:16]}"
        self._new_client()
        self._confirmed = min(store.database.recall(MEMORY, int, line.last_id), line.last_id)
        self._journal.remember(MEMORY, self._confirmed)
        self._news = threading.Event()
        line.listeners.append(lambda *_: self._news.set())

    def run(self, stop: threading.Event) -> None:
        """Publishes until `stop` is set, and connects again whenever the connection is lost."""
        while not stop.is_set():
            client = self._new_client()
            try:
                self._connect(client, stop)
                self._line.set_alarms("mqtt", [])
                self._publish_until(client, stop)
            except _Lost as lost:
                message = "The MQTT broker {}:{} cannot be reached".format(*self._address)
                cause = f"{lost}. The decisions wait in the log, and are published when it is back."
                if not stop.is_set():
                    self._line.set_alarms("mqtt", [Alarm("mqtt", message, cause)])
            finally:
                if link := client.socket():  # The broker then says `false` for us.
                    link.close()
            stop.wait(_RETRY_SECONDS)

    def _new_client(self) -> paho.Client:
        client, authority = paho.Client(paho.CallbackAPIVersion.VERSION2, self._name), None
        if self._url.scheme == "mqtts":
            try:
                client.tls_set(authority := self._line.settings.mqtt_ca)
            except OSError as error:
                raise UsageError(
                    f"--mqtt_ca={authority} is no PEM file of a CA ({error})."
                ) from error
        if self._url.username:
            login = (self._url.username, self._url.password or "")
            client.username_pw_set(*map(urllib.parse.unquote, login))
        client.will_set(f"{self._prefix}/online", "false", qos=1, retain=True)
        return client

    def _connect(self, client: paho.Client, stop: threading.Event) -> None:
        answers: list[Any] = []
        client.on_connect = lambda _client, _data, _flags, reason, _more: answers.append(reason)
        try:
            client.connect(*self._address, keepalive=15)
        except ssl.SSLCertVerificationError as error:
            why = f"Its certificate is not trusted ({error.verify_message}); see --mqtt_ca"
            raise _Lost(why) from error
        except (OSError, UnicodeError) as error:
            raise _Lost(f"It does not answer ({error})") from error
        while not (answers or stop.is_set() or client.loop(_POLL_SECONDS)):
            pass
        if not client.is_connected():
            raise _Lost(f"It answered: {answers[0]}" if answers else "It does not answer")

    def _publish_until(self, client: paho.Client, stop: threading.Event) -> None:
        self._publish(client, "online", True)
        said = None
        while True:
            is_last, alarms = stop.is_set(), self._line.alarms.standing
            self._news.clear()
            if said != (said := [(alarm.name, alarm.since) for alarm in alarms]):
                self._publish(client, "alarms", alarms)
            is_behind = self._confirmed < self._line.last_id
            batch = self._journal.after(self._confirmed, _BATCH) if is_behind else []
            sent = [(n, self._publish(client, "decisions", record, qos=1)) for n, record in batch]
            for number, message in sent:
                self._await(client, message, stop)
                self._confirmed = number
            if batch:
                self._journal.remember(MEMORY, self._confirmed)
            if is_last:
                break
            _turn(client, 0)
            self._news.wait(_POLL_SECONDS * (len(batch) < _BATCH))
        with contextlib.suppress(_Lost):
            self._await(client, self._publish(client, "online", False, qos=1), stop)
            client.disconnect()

    def _await(self, client: paho.Client, message: Any, stop: threading.Event) -> None:
        end = time.monotonic() + _GOODBYE_SECONDS
        while not message.is_published():
            _turn(client, _POLL_SECONDS)
            if stop.is_set() and time.monotonic() > end:
                raise _Lost("It does not answer")

    def _publish(self, client: paho.Client, topic: str, value: Any, qos: int = 0) -> Any:
        payload, retain = msgspec.json.encode(value), topic != "decisions"
        if (message := client.publish(f"{self._prefix}/{topic}", payload, qos, retain)).rc:
            raise _Lost("The connection was lost")
        return message


def _turn(client: paho.Client, seconds: float) -> None:
    if client.loop(seconds):
        raise _Lost("The connection was lost")
