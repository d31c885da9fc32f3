"""docker-compose.yml, as far as it can be checked without a Docker engine."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from devtools import tools
from spanjudge.config import load_topology
from tests.services import skip_if_missing

REPOSITORY = Path(__file__).parents[2]
SECRETS = {"SPANJUDGE_ADMIN_KEY": "a" * 64, "POSTGRES_PASSWORD": "b" * 64}


def configure(secrets, *options):
    """With these variables alone, whatever the developer's own .env says."""
    with skip_if_missing():
        compose = tools.find_compose()
    command = [compose, *(options or ["--env-file", os.devnull]), "config", "--format=json"]
    env = {name: value for name, value in os.environ.items() if name not in SECRETS} | secrets
    return subprocess.run(command, cwd=REPOSITORY, env=env, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services():
    return json.loads(configure(SECRETS).stdout)["services"]


@pytest.mark.parametrize("missing", SECRETS)
def test_no_secret_has_a_default(missing):
    refused = configure({name: value for name, value in SECRETS.items() if name != missing})

    assert refused.returncode != 0
    assert missing in refused.stderr


def test_spanjudge_takes_the_variables_that_it_is_given(services):
    variables = services["spanjudge"]["environment"]
    topology = load_topology(REPOSITORY / "topologies/kafka.yaml", variables, host="0.0.0.0")

    assert topology.admin_key.get_secret_value() == SECRETS["SPANJUDGE_ADMIN_KEY"]
    assert SECRETS["POSTGRES_PASSWORD"] in topology.database


def spanjudge_with(folder, dotenv):
    """The service, as Compose makes it in a folder whose .env holds these variables."""
    shutil.copy(REPOSITORY / "docker-compose.yml", folder)
    (folder / ".env").write_text("".join(f"{name}={value}\n" for name, value in dotenv.items()))
    configured = configure({}, "--file", folder / "docker-compose.yml")
    return json.loads(configured.stdout)["services"]["spanjudge"]


def test_the_keys_in_dotenv_reach_spanjudge(tmp_path):
    keys = {"OPENAI_API_KEY": "sk-1", "ANTHROPIC_API_KEY": "sk-2", "PAGER_SECRET": "s"}
    assert spanjudge_with(tmp_path, SECRETS | keys)["environment"].items() >= keys.items()


def test_links_lead_to_the_published_port_unless_dotenv_names_an_address(tmp_path):
    service = spanjudge_with(tmp_path, SECRETS)
    [port], variables = service["ports"], service["environment"]
    assert variables["SPANJUDGE_PUBLIC_URL"] == f"http://{port['host_ip']}:{port['published']}"
    own = {"SPANJUDGE_PUBLIC_URL": "https://judge.example"}
    assert spanjudge_with(tmp_path, SECRETS | own)["environment"].items() >= own.items()


def test_ports_are_published_on_loopback_only(services):
    published = {
        (name, port["host_ip"], port["published"])
        for name, service in services.items()
        for port in service.get("ports", [])
    }
    assert published == {
        ("collector", "127.0.0.1", "4317"),
        ("collector", "127.0.0.1", "4318"),
        ("spanjudge", "127.0.0.1", "8000"),
    }


def test_every_mounted_file_exists(services):
    mounted = [
        Path(volume["source"])
        for service in services.values()
        for volume in service.get("volumes", [])
        if volume["type"] == "bind"
    ]
    assert mounted
    assert [path for path in mounted if not path.is_file()] == []


def test_the_images_are_the_versions_that_the_tests_run(services):
    assert services["kafka"]["image"].endswith(f":{tools.KAFKA_VERSION}")
    assert services["collector"]["image"].endswith(f":{tools.COLLECTOR_VERSION}")


def test_the_collectors_batches_fit_the_broker(services):
    batch = services["collector"]["environment"]["KAFKA_MAX_BATCH_BYTES"]
    assert int(batch) < int(services["kafka"]["environment"]["KAFKA_MESSAGE_MAX_BYTES"])
