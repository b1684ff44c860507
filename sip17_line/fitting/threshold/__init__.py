"""From held-out answers to the rule that sets the threshold, and what it promises."""
