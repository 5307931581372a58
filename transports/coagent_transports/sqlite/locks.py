"""The folder beside the file, in which its users take turns to write. The last to leave removes it.

These are `flock` locks: they work between threads too, and do not touch SQLite's own POSIX locks.
No call blocks, because a holder may be stopped for good.
"""

import contextlib
import fcntl
import os
import shutil


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _make_folders(path: str) -> None:
    # os.makedirs gives its mode to the last folder only.
    if not os.path.exists(path):
        _make_folders(os.path.dirname(path))
        with contextlib.suppress(FileExistsError):
            os.mkdir(path, 0o700)


class Locks:
    def __init__(self, path: str) -> None:
        self.folder = path + "-locks"
        self.presence = -1  # the folder itself, on which every user holds a shared lock
        self._write = self._queue = -1
        self._queued = False

    def try_join(self) -> bool:
        """False while the last user is removing the folder."""
        _make_folders(self.folder)
        with contextlib.suppress(FileNotFoundError):
            self.presence = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY)
            if self._alone():
                for name in os.listdir(self.presence):  # what killed processes left
                    os.unlink(name, dir_fd=self.presence)
            if _try_lock(self.presence, fcntl.LOCK_SH) and self._in_place():
                self._write, self._queue = (
                    os.open(name, os.O_RDWR | os.O_CREAT, 0o600, dir_fd=self.presence)
                    for name in ("write", "queue")
                )
                return True
        self.forget()
        return False

    def _alone(self) -> bool:
        return _try_lock(self.presence, fcntl.LOCK_EX)

    def _in_place(self) -> bool:
        return os.path.samestat(os.fstat(self.presence), os.stat(self.folder))

    def try_acquire(self) -> bool:
        """Take the write lock, unless it is held or others are queued ahead."""
        if not self._queued:
            if not _try_lock(self._queue, fcntl.LOCK_EX):
                return False
            fcntl.flock(self._queue, fcntl.LOCK_UN)
        return _try_lock(self._write, fcntl.LOCK_EX)

    def release(self) -> None:
        fcntl.flock(self._write, fcntl.LOCK_UN)

    def queue(self) -> None:
        """Go ahead of all who have not queued."""
        self._queued = self._queued or _try_lock(self._queue, fcntl.LOCK_SH)

    def unqueue(self) -> None:
        if self._queued:
            self._queued = False
            fcntl.flock(self._queue, fcntl.LOCK_UN)

    def swap_inode(self, inode: int) -> int:
        """Note which file the folder's users have open, and return the last note (0 for none)."""
        previous = int.from_bytes(os.pread(self._write, 16, 0))
        os.pwrite(self._write, inode.to_bytes(16), 0)
        return previous

    def leave(self) -> None:
        if self.presence < 0:
            return
        with contextlib.suppress(OSError):
            fcntl.flock(self.presence, fcntl.LOCK_UN)
            if self._alone() and self._in_place():
                shutil.rmtree(self.folder)
        self.forget()

    def forget(self) -> None:
        for descriptor in (self._write, self._queue, self.presence):
            if descriptor >= 0:
                os.close(descriptor)
        self.presence = self._write = self._queue = -1
        self._queued = False
