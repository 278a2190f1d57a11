"""Signatures hold all that is needed to check them, so they outlive the server that made them."""

import hashlib


def digest(*parts):
    return hashlib.sha256("\0".join(parts).encode(errors="surrogatepass")).hexdigest()[:24]


def sign_thinking(words, binding):
    """`binding` is the digest of the conversation so far, or empty where it is not bound."""
    return f"{binding}.{digest('thinking', binding, words)}"


def binding_of(signature):
    return signature.partition(".")[0]


def sign_summary(words):
    return digest("compaction", words)
