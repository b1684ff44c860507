"""`sip17 serve`: an export on a line, with a log, alarms and a person in the loop.

    inputs    guard -> decision_routes -> uploads; watch; demo
    deciding  station -> model, classes -> recorder -> log -> database, tables
    health    activity, the drift monitor, audit -> alarms
    people    reviews, likeness -> handout -> update, normal, compare -> versions
    outputs   mqtt, prometheus

Inputs call `Station.decide` and outputs listen to it; neither knows the other. The HTTP interface
is public, and these modules are not.
"""
