"""The operator's topology, and the YAML reading and validation that it shares with the catalog."""

from spanjudge.config.documents import YamlDocument, dump_yaml
from spanjudge.config.durations import Duration, format_duration
from spanjudge.config.kafka import KafkaSettings
from spanjudge.config.topology import Limits, Role, RunnerSettings, Topology, load_topology
from spanjudge.config.validation import ConfigError, Problem, StrictModel, did_you_mean

__all__ = [
    "ConfigError",
    "Duration",
    "KafkaSettings",
    "Limits",
    "Problem",
    "Role",
    "RunnerSettings",
    "StrictModel",
    "Topology",
    "YamlDocument",
    "did_you_mean",
    "dump_yaml",
    "format_duration",
    "load_topology",
]
