"""`sip17 serve --demo`: a simulated belt, and a simulated PLC."""
