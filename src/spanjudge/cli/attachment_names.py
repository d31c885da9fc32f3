"""Finds the attachment that is meant by NAME or PROJECT/NAME on the command line."""

from spanjudge.catalog import CatalogState
from spanjudge.config import ConfigError, did_you_mean
from spanjudge.store.catalog import EntryKey


def attachment_named(text: str, state: CatalogState) -> EntryKey:
    keys = [entry.key for entry, _ in state.present("attachment")]
    matches = [key for key in keys if text in (key.path, key.name)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        paths = ", ".join(key.path for key in matches)
        raise ConfigError(f"several attachments are named '{text}'; give one of: {paths}")
    names = {key.path if "/" in text else key.name for key in keys}
    hint = did_you_mean(text, names) if names else "there are none yet"
    raise ConfigError(f"no attachment is named '{text}'; {hint}")
