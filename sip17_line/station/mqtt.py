"""Publishes the log and the alarms to an MQTT broker. A broker that is down delays no decision."""

import collections
import contextlib
import hashlib
import socket
import sqlite3
import ssl
import sys
import threading
import time
import urllib.parse
from typing import Any

import msgspec
import paho.mqtt.client as paho

from sip17_core.errors import UsageError
from sip17_line.exports.drift import Alarm
from sip17_line.station.log import Record
from sip17_line.station.recorder import MOST_HELD
from sip17_line.station.station import Station

_PORTS = {"mqtt": 1883, "mqtts": 8883}
_BATCH = 100
_GOODBYE_SECONDS = 2


class Publisher:
    """Sends to `PREFIX/decisions`, `PREFIX/alarms` and `PREFIX/online`. Names are never topics.

    The log is its queue, and the store remembers the last id that the broker has confirmed.
    """

    def __init__(self, station: Station) -> None:
        """Checks `mqtt[s]://[user:password@]host[:port][/prefix]`, and connects to nothing yet."""
        url, authority = station.settings.mqtt or "", station.settings.mqtt_ca
        try:
            parts = urllib.parse.urlsplit(url)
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
        self._station, self._refusal = station, ""
        # With the same id each time, the broker ends a dead session before the new one says `true`.
        place = f"{socket.gethostname()} {station.database.path.resolve()} {self._prefix}"
        name = f"sip17{hashlib.sha256(place.encode(errors='replace')).hexdigest()[:16]}"
        client = self._client = paho.Client(paho.CallbackAPIVersion.VERSION2, name)
        if parts.scheme == "mqtts":
            try:
                client.tls_set(authority)
            except OSError as error:
                raise UsageError(
                    f"--mqtt_ca={authority} is no PEM file of a CA ({error})."
                ) from error
        if parts.username:
            login = (urllib.parse.unquote(text or "") for text in (parts.username, parts.password))
            client.username_pw_set(*login)
        client.will_set(f"{self._prefix}/online", "false", qos=1, retain=True)
        client.reconnect_delay_set(1, 5)
        client.on_connect, client.on_connect_fail = self._connected, self._failed
        client.on_disconnect = lambda *_: self._down(self._refusal or "The connection was lost")
        self._sent = self._confirmed = station.database.recall("mqtt", station.log.newest())
        station.database.remember("mqtt", self._confirmed)
        # The ids of the messages that are on their way, and of those that the broker has confirmed.
        self._batch: set[int] = set()
        self._acknowledged: set[int] = set()
        # What was sent while a full disk kept it out of the log.
        self._sent_early: collections.deque[tuple[Any, ...]] = collections.deque(maxlen=MOST_HELD)
        self._wake, self._has_news = threading.Event(), threading.Event()
        client.on_publish = self._published
        station.listeners.append(self._decided)
        station.alarms.listeners.append(self._alarmed)

    def run(self, stop: threading.Event) -> None:
        """Publishes until `stop` is set, and connects again whenever the connection is lost."""
        self._client.connect_async(*self._address, keepalive=15)
        self._client.loop_start()
        saved = 0.0
        while not stop.is_set():
            self._wake.wait(0.2)
            self._wake.clear()
            self._send()
            if time.monotonic() > saved + 1:
                saved = time.monotonic()
                self._save()
        self._client.on_disconnect = None
        self._send()
        with contextlib.suppress(RuntimeError):  # It is not connected.
            self._publish("online", False).wait_for_publish(_GOODBYE_SECONDS)
        self._client.disconnect()
        self._client.loop_stop()
        self._send()
        self._save()

    def _send(self) -> None:
        """Sends any change of the alarms, and a batch of the log once the last is confirmed."""
        if is_confirmed := self._batch <= self._acknowledged:
            self._confirmed, self._batch, self._acknowledged = self._sent, set(), set()
        if not self._client.is_connected():
            return
        if self._has_news.is_set():
            self._has_news.clear()
            self._publish("alarms", self._station.alarms.standing(), qos=0)
        with contextlib.suppress(sqlite3.Error):
            for record in self._station.log.after(self._sent, _BATCH) if is_confirmed else ():
                self._sent = record["id"]
                if _identity(record) not in self._sent_early:
                    self._batch.add(self._publish("decisions", record).mid)

    def _save(self) -> None:
        with contextlib.suppress(sqlite3.Error):
            self._station.database.remember("mqtt", self._confirmed)

    def _decided(self, record: Record, _seconds: float) -> None:
        if record["id"] is None and self._client.is_connected():
            self._sent_early.append(_identity(record))
            self._publish("decisions", record)
        self._wake.set()

    def _alarmed(self) -> None:
        self._has_news.set()
        self._wake.set()

    def _publish(self, topic: str, value: Any, qos: int = 1) -> paho.MQTTMessageInfo:
        payload, retain = msgspec.json.encode(value), topic != "decisions"
        return self._client.publish(f"{self._prefix}/{topic}", payload, qos, retain)

    def _published(self, _client: Any, _data: Any, message: int, *_more: Any) -> None:
        self._acknowledged.add(message)
        self._wake.set()

    def _connected(self, _client: Any, _data: Any, _flags: Any, reason: Any, _more: Any) -> None:
        self._refusal = f"It answered: {reason}" if reason.is_failure else ""
        if not self._refusal:
            self._station.alarms.set("mqtt", [])
            self._publish("online", True, qos=0)
            self._alarmed()

    def _failed(self, *_: Any) -> None:
        error = sys.exception()  # paho passes none, but calls this while it handles one.
        if isinstance(error, ssl.SSLCertVerificationError):
            self._down(f"Its certificate is not trusted ({error.verify_message}); see --mqtt_ca")
        else:
            self._down(f"It does not answer ({error})")

    def _down(self, why: str) -> None:
        message = "The MQTT broker {}:{} cannot be reached".format(*self._address)
        cause = f"{why}. The decisions wait in the log, and are published when it is back."
        self._station.alarms.set("mqtt", [Alarm("mqtt", message, cause)])


def _identity(record: Record) -> tuple[Any, ...]:
    return record["time"], record["part_id"], record["score"]
