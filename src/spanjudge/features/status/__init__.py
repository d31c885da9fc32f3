"""The health of the whole system, for `spanjudge status`, the pages and Prometheus."""
