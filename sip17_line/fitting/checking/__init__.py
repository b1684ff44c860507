"""`sip17 check`: what was understood of a data set, before anything is trained on it."""
