"""Publishes decisions and alarms to an MQTT broker. A broker that is down delays no decision."""

import urllib.parse
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import msgspec
import paho.mqtt.client as paho

from metrics.errors import UsageError
from sip17_line.exports.drift import Alarm
from sip17_line.station.alarms import Alarms
from sip17_line.station.log import Record

MOST_QUEUED = 10_000

_PORTS = {"mqtt": 1883, "mqtts": 8883}


class Publisher:
    """Sends to `PREFIX/decisions`, `PREFIX/alarms` and `PREFIX/online`. Names are never topics."""

    def __init__(self, url: str, alarms: Alarms) -> None:
        """Checks `mqtt[s]://[user:password@]host[:port][/prefix]`, and connects to nothing yet."""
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
        self._alarms, self._dropped, self._refusal = alarms, 0, ""
        client = self._client = paho.Client(paho.CallbackAPIVersion.VERSION2)
        if parts.scheme == "mqtts":
            client.tls_set()
        if parts.username:
            login = (urllib.parse.unquote(text or "") for text in (parts.username, parts.password))
            client.username_pw_set(*login)
        client.will_set(f"{self._prefix}/online", "false", qos=1, retain=True)
        client.max_queued_messages_set(MOST_QUEUED)
        client.reconnect_delay_set(1, 5)
        client.on_connect = self._connected
        client.on_connect_fail = lambda *_: self._down("It does not answer")
        client.on_disconnect = lambda *_: self._down(self._refusal or "The connection was lost")
        # paho and the alarms each call the other under a lock, so a thread stands between them.
        self._courier = ThreadPoolExecutor(1, "alarms")

    def start(self) -> None:
        """Connects in the background, and again whenever the connection is lost."""
        self._client.connect_async(*self._address, keepalive=15)
        self._client.loop_start()

    def close(self) -> None:
        """Sends what is queued, for two seconds at most, and says that the station is offline."""
        self._client.on_disconnect = None
        last = self._publish("online", False)
        if last.rc == paho.MQTT_ERR_SUCCESS:
            last.wait_for_publish(2)
        self._client.disconnect()
        self._client.loop_stop()
        self._courier.shutdown()

    def decision(self, record: Record) -> None:
        """Queues a decision."""
        if self._publish("decisions", record).rc == paho.MQTT_ERR_QUEUE_SIZE:
            self._dropped += 1
            if not self._client.is_connected():
                self._down("It does not answer")

    def alarms(self, standing: Sequence[Alarm]) -> None:
        """Sends the list of alarms. It does not queue, since each connection begins with it."""
        self._courier.submit(self._publish, "alarms", standing, qos=0)

    def _publish(self, topic: str, value: Any, qos: int = 1) -> paho.MQTTMessageInfo:
        payload, retain = msgspec.json.encode(value), topic != "decisions"
        return self._client.publish(f"{self._prefix}/{topic}", payload, qos, retain)

    def _connected(self, _client: Any, _data: Any, _flags: Any, reason: Any, _more: Any) -> None:
        self._refusal = f"It answered: {reason}" if reason.is_failure else ""
        if not self._refusal:
            self._dropped = 0
            self._alarms.set("mqtt", [])
            self._publish("online", True, qos=0)
            self.alarms(self._alarms.standing())

    def _down(self, why: str) -> None:
        fate = f"Up to {MOST_QUEUED:,} decisions wait for it"
        fate += f", and {self._dropped:,} more were not sent." if self._dropped else "."
        message = "The MQTT broker {}:{} cannot be reached".format(*self._address)
        self._alarms.set("mqtt", [Alarm("mqtt", message, f"{why}. {fate}")])
