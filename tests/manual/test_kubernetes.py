"""examples/kubernetes, as far as it can be checked without a cluster."""

import re
from copy import deepcopy
from pathlib import Path

import kubernetes_validate
import pytest
import typer
import yaml

from spanjudge.cli.app import app
from spanjudge.config import Role, load_topology

ROOT = Path(__file__).parents[2]
KUBERNETES_VERSION = "1.37"
SECRET = {"SPANJUDGE_DATABASE_URL": "postgresql://host/name", "SPANJUDGE_ADMIN_KEY": "a" * 64}
FILES = [yaml.safe_load(x.read_text()) for x in sorted(ROOT.glob("examples/kubernetes/*.yaml"))]
OBJECTS = {x["metadata"]["name"]: x for file in FILES for x in file.get("items", [file])}


def pod_of(role):
    return OBJECTS[f"spanjudge-{role}"]["spec"]["template"]


def environment_of(pod):
    """The container's variables, with references to the pod's labels filled in."""
    labels = {f"metadata.labels['{key}']": x for key, x in pod["metadata"]["labels"].items()}
    return SECRET | {
        each["name"]: each.get("value") or labels[each["valueFrom"]["fieldRef"]["fieldPath"]]
        for each in pod["spec"]["containers"][0]["env"]
    }


def mount_config_maps(pod, root):
    volumes = {each["name"]: each for each in pod["spec"]["volumes"]}
    for mount in pod["spec"]["containers"][0]["volumeMounts"]:
        if source := volumes[mount["name"]].get("configMap"):
            (folder := root / mount["mountPath"].lstrip("/")).mkdir(parents=True)
            for name, text in OBJECTS[source["name"]]["data"].items():
                (folder / name).write_text(text)


@pytest.mark.parametrize("name", OBJECTS)
def test_the_strict_schema_accepts(name):
    checked = kubernetes_validate.validate(OBJECTS[name], KUBERNETES_VERSION, strict=True)

    assert checked == KUBERNETES_VERSION


def test_the_strict_schema_rejects_a_misspelt_key():
    deployment = deepcopy(OBJECTS["spanjudge-web"])
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    container["securityContext"]["readOnlyRootFileSystem"] = True

    with pytest.raises(kubernetes_validate.ValidationError, match="readOnlyRootFileSystem"):
        kubernetes_validate.validate(deployment, KUBERNETES_VERSION, strict=True)


@pytest.mark.parametrize("role", Role)
def test_a_pod_serves_its_role_where_the_probes_look(role, tmp_path, monkeypatch):
    pod = pod_of(role)
    [container], environment = pod["spec"]["containers"], environment_of(pod)
    mount_config_maps(pod, tmp_path)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    program, command, *arguments = container["command"]

    options = typer.main.get_command(app).commands[command].make_context(command, arguments).params
    topology = load_topology(Path(f"{tmp_path}{options['topology']}"), environment)

    assert (program, command, topology.roles) == ("spanjudge", "serve", [role])
    assert topology.http.host == "0.0.0.0"
    ports = {each["name"]: each["containerPort"] for each in container["ports"]}
    probes = [container[f"{kind}Probe"] for kind in ("startup", "liveness", "readiness")]
    assert {ports[each["httpGet"]["port"]] for each in probes} == {topology.http.port}
    assert pod["spec"]["terminationGracePeriodSeconds"] >= topology.runner.stop_grace + 25


def test_the_service_selects_only_the_web_role():
    selector = OBJECTS["spanjudge"]["spec"]["selector"].items()

    assert [x for x in Role if selector <= pod_of(x)["metadata"]["labels"].items()] == [Role.WEB]


def test_pods_run_as_the_user_who_owns_the_images_cache():
    [user] = re.findall(r"(?m)^USER (\d+)", (ROOT / "Dockerfile").read_text())

    assert {pod_of(x)["spec"]["securityContext"]["runAsUser"] for x in Role} == {int(user)}
