"""Records, classes, the inspector, the line's state and its alarms. No SQL, HTTP or Modbus."""
