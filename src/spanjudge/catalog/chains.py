"""Matches the names of annotations to the attachments that write them."""


def is_written_by(annotation: str, attachment: str) -> bool:
    """Whether an attachment writes this annotation. Several scores are named `attachment.score`."""
    return annotation == attachment or annotation.startswith(f"{attachment}.")
