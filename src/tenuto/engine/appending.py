"""A growing file that a full disk cannot spoil."""

from pathlib import Path


class AppendedFile:
    """Bytes wait in memory until a `flush` succeeds. What lies past `written` is cut off."""

    def __init__(self, path: Path, written: int = 0) -> None:
        self.path = path
        self.written = written
        self.waiting = bytearray()

    def write(self, content: bytes) -> None:
        self.waiting += content

    def flush(self) -> None:
        self.path.parent.mkdir(exist_ok=True)
        with self.path.open("ab") as file:
            # Also removes half a record that a failed write left.
            file.truncate(self.written)
            file.write(self.waiting)
        self.written += len(self.waiting)
        self.waiting = bytearray()
