"""`sip17 serve`: an export on a line, with a log, alarms and a person in the loop.

    server -> guard -> routes -> station -> model, drift monitor, mqtt, prometheus
              watch, demo ------^      \\-> log, reviews, audit, versions, update -> database

The HTTP interface is public, and these modules are not.
"""
