"""What tests share: real child processes, and a link to the store that can be cut or held."""

from tests.support.links import Wire
from tests.support.processes import Child, Parent, children
from tests.support.waiting import eventually

__all__ = ["Child", "Parent", "Wire", "children", "eventually"]
