"""The steps of a run. They hand each other ids, so each can run on another worker."""
