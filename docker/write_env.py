"""Writes the `.env` that docker-compose.yml needs: fresh secrets, and whether there is a GPU."""

import base64
import os
import secrets
import shutil
from pathlib import Path

settings = {
    "ADMIN_PASSWORD": secrets.token_hex(12),
    "POSTGRES_PASSWORD": secrets.token_hex(24),
    "REDIS_PASSWORD": secrets.token_hex(24),
    "JWT_SECRET": secrets.token_hex(32),
    "API_SECRET": secrets.token_hex(32),
    "FERNET_KEY": base64.urlsafe_b64encode(secrets.token_bytes(32)).decode(),
    "HOST_UID": os.getuid(),
}
# Docker can hand a GPU to a container only through NVIDIA's container toolkit.
if shutil.which("nvidia-smi") and shutil.which("nvidia-ctk"):
    settings |= {"COMPOSE_PROFILES": "gpu", "CPU_WORKER_QUEUES": "default"}

file = Path(".env")
file.touch(mode=0o600, exist_ok=False)
file.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
