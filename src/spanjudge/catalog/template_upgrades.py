"""Recognises a prompt that a template wrote before a release changed the template's text.

Applying `template:` again saves the new text as the prompt's next version. The user has edited
nothing, so the verdicts of the version before stay valid, and are not paid for again.
"""

import hashlib
from collections.abc import Mapping

from spanjudge.catalog.models.catalog import with_defaults
from spanjudge.evals import TEMPLATES, JudgeTemplate
from spanjudge.store.catalog import Definition

_BY_EARLIER_TEXT = {each.replaces: each for each in TEMPLATES.values() if each.replaces}


def template_replacing(prompt: Definition) -> JudgeTemplate | None:
    """The template whose earlier text this prompt has, word for word."""
    text = "".join(message["content"] for message in prompt["messages"])
    return _BY_EARLIER_TEXT.get(hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16])


def is_template_upgrade(history: Mapping[int, Definition], version: int) -> bool:
    """Whether a version differs from the one before only by its template's newer text."""
    earlier = history.get(version - 1)
    if earlier is None or not (template := template_replacing(earlier)):
        return False
    upgraded = earlier | {"messages": [each._asdict() for each in template.messages]}
    return with_defaults("prompt", upgraded) == with_defaults("prompt", history[version])
