"""The systems outside the workspace. Each is a folder with a file for each idempotency key."""

from pathlib import Path

PRICES = {"order-17": 40, "order-23": 45}


class Shop:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def hold_stock(self, order: str, key: str) -> None:
        self._book("stock", key, f"one item held for {order}")

    def release_stock(self, order: str, key: str) -> None:
        (self._folder / "stock" / key).unlink(missing_ok=True)

    def ship(self, order: str, key: str) -> None:
        self._book("parcels", key, f"a replacement for {order}")

    def pay(self, order: str, amount: int, key: str) -> None:
        self._book("bank", key, f"${amount} for {order}")

    def books(self, system: str) -> list[str]:
        return [entry.read_text() for entry in self._folder.glob(f"{system}/*")]

    def _book(self, system: str, key: str, entry: str) -> None:
        (self._folder / system).mkdir(parents=True, exist_ok=True)
        (self._folder / system / key).write_text(entry)
