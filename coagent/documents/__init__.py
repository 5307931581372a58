"""Case files: state that merges. This package is the only code that imports pycrdt."""

from coagent.documents.case import Case
from coagent.documents.document import Document, Host
from coagent.documents.edits import staged_edits
from coagent.documents.entries import Fact, InitialFact, Note
from coagent.documents.merging import merge
from coagent.documents.text import Text

__all__ = ["Case", "Document", "Fact", "Host", "InitialFact", "Note", "Text", "merge", "staged_edits"]
