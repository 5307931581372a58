"""Counting tokens without a tokenizer."""

import re

# About a syllable. Words have long ones, while hashes and base64 fall apart into letters, as they do for
# real tokenizers. Any other byte counts alone, which no byte-level tokenizer exceeds.
_TOKEN = re.compile(
    rb" ?(?:[Tt]h|[Ww]h|[Ss][ht]|[Cc]h|[B-DF-HJ-NP-TV-Zb-df-hj-np-tv-z])?(?:ea|ee|oo|ou|ay|io|[aeiouy])"
    rb"(?:n[dgt]|[st]h|st|ll|[dfnrw]|[stlm]\b)?(?:e\b)?| ?[A-Za-z]|.",
    re.DOTALL,
)


def estimate_tokens(text: str) -> int:
    """Errs on the high side for prose, code, numbers and every script."""
    return len(_TOKEN.findall(text.encode(errors="replace")))
