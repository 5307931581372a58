"""The streams and subjects of a workspace."""

import hashlib


class Names:
    def __init__(self, workspace: bytes) -> None:
        # A digest, as stream names are short, exclude many characters, and become folders' names.
        key = hashlib.sha256(workspace).hexdigest()[:32]
        self.description = f"coagent workspace {workspace.decode(errors='replace')[:200]!r}"
        self.log = f"coagent_log_{key}"
        self.blobs = f"coagent_blobs_{key}"
        self.blob_subjects = f"coagent.{key}.blobs"
        self._log_subjects = f"coagent.{key}.log"

    def log_subject(self, history: str) -> str:
        """It holds the history, so that an append never lands in a log that was made anew."""
        return f"{self._log_subjects}.{history}"
