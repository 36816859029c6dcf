"""From a customer table to a validated, ranked at-risk list."""

import os

# Both libraries report their use unless told otherwise before they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["GX_ANALYTICS_ENABLED"] = "false"
