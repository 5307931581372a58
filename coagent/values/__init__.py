"""Users' values as bytes: msgpack, with extensions for the types that it lacks.

A tuple or set is an array whose first item is an empty extension that says which it is, so nesting never
copies. Models, dataclasses and enums are written as plain data; `coagent.schemas` builds them again.
"""

from coagent.values.reader import decode
from coagent.values.writer import encode, fingerprint

__all__ = ["decode", "encode", "fingerprint"]
