"""What inline and queued evaluation share, and inline evaluation itself."""
