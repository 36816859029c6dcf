"""The list's rules and reasons, the control group, and what came of past lists."""
