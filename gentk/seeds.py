"""Seeds derived from where they are used, so that no random state has to be carried or saved."""

import hashlib


def derive_seed(*key: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=7).digest())
