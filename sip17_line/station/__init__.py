"""`sip17 serve`: an export on a line, with a log, alarms and a person in the loop.

    inputs    guard -> decision_routes -> uploads; watch; camera; demo
    deciding  station -> model, classes -> recorder -> log -> database, tables
    health    activity, the drift monitor, audit -> alarms; shift
    people    teach; reviews, likeness -> handout -> update, normal, compare -> versions
    outputs   handshake -> modbus; mqtt; prometheus

Inputs give `Station` what `inputs` describes, and outputs listen to it; neither knows the other.
The HTTP interface and the PLC's registers are public, and these modules are not.
"""
