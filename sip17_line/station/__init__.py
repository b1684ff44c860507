"""`sip17 serve`: an export on a line, with a log, alarms and a person in the loop.

    input -> inspector -> line -> journal -> store -> pages, report, MQTT, examples -> update
                           `-> handshake -> PLC

`server` puts the folders together. One thread owns the line's state (`core.line`), one writes the
store (`store.database`), and other threads hand them work, so nothing is locked.
The HTTP interface, the topics and the PLC's registers are public, and these modules are not.
"""
