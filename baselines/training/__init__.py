"""What all methods share: options, input pipeline, schedules, the loop and the run folder."""
