"""`cluster.yaml` and the recipes of `docs/cluster.md`, with no Ray started and no AWS client."""

import json
import re
import shutil
import socket
import subprocess
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from types import SimpleNamespace

import pytest
import ray
import yaml
from botocore.loaders import Loader
from botocore.model import ServiceModel
from botocore.validate import ParamValidator
from ray.autoscaler._private.util import prepare_config, validate_config

from angiosweep.errors import UserError
from angiosweep.study.load import load_study
from angiosweep.sweep.cluster import Cluster, room

ROOT = Path(__file__).parents[1]
TEXT = (ROOT / "cluster.yaml").read_text()
DOCS = (ROOT / "docs" / "cluster.md").read_text()
VALUES = {"<REGION>": "eu-west-1", "<SECURITY_GROUP_ID>": "sg-0123abcd", "<BUCKET>": "angiograms"}
BASH = shutil.which("bash")


@pytest.fixture(autouse=True)
def _offline(monkeypatch):
    def refuse(*arguments, **_):
        pytest.fail(f"a network call: {arguments}")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)


@pytest.fixture
def config():
    """Filled in, with Ray's defaults merged in as `ray up` does."""
    return prepare_config(yaml.safe_load(filled(TEXT)))


@pytest.fixture(params=["head", "gpu"])
def node(request, config):
    return config["available_node_types"][request.param]["node_config"]


@pytest.fixture(scope="module")
def run_instances():
    model = ServiceModel(Loader().load_service_model("ec2", "service-2"))
    return model.operation_model("RunInstances").input_shape


@pytest.fixture(scope="module")
def paper():
    study = load_study(ROOT / "search_spaces/moe_ablation.yaml", data="s3://b/data", preset="paper")
    return study.definition.resources


@pytest.fixture
def on_node(tmp_path):
    """Runs a command in an empty home, where `ray` only prints what it was given."""
    for folder in ("angiosweep", "venv/bin", "tools"):
        (tmp_path / folder).mkdir(parents=True)
    for tool in ("cat", "grep", "env"):
        (tmp_path / "tools" / tool).symlink_to(shutil.which(tool))
    stub = tmp_path / "venv/bin/ray"
    stub.write_text('#!/bin/sh\necho "ARGUMENTS=$*"\nenv\n')
    stub.chmod(0o755)
    variables = {"HOME": str(tmp_path), "PATH": str(tmp_path / "tools"), "RAY_HEAD_IP": "127.0.0.1"}

    def run(command):
        shell = [BASH, "--norc", "-c", f"({command})"]
        return subprocess.run(shell, env=variables, capture_output=True, text=True)

    return run


def filled(text):
    return re.sub(r"<[A-Z_]+>", lambda found: VALUES.get(found[0], found[0]), text)


def blocks(language):
    found = re.findall(rf"^```{language}\n(.*?)^```", DOCS, re.DOTALL | re.MULTILINE)
    assert found
    return found


def only(commands, holding):
    (command,) = (command for command in commands if holding in command)
    return command


def settings_commands(config):
    return [command for command in config["setup_commands"] if "angiosweep.env" in command]


def test_ray_accepts_it_and_adds_nothing_of_its_own(config):
    validate_config(config)
    assert config.keys() == yaml.safe_load(TEXT).keys()
    assert config["available_node_types"].keys() == {"head", "gpu"}
    # Ray's schema lets a misspelt key of the provider through.
    assert config["provider"] == {
        "type": "aws",
        "region": VALUES["<REGION>"],
        "cache_stopped_nodes": False,
    }


def test_ec2_accepts_the_nodes(node, run_instances):
    def errors(request):
        counts = {"MinCount": 1, "MaxCount": 1}
        return ParamValidator().validate(request | counts, run_instances).generate_report()

    assert not errors(node)
    assert "HttpToken" in errors(node | {"MetadataOptions": {"HttpToken": "required"}})
    assert node["InstanceType"] in run_instances.members["InstanceType"].enum


def test_nodes_are_locked_down(node):
    assert node["SecurityGroupIds"] == [VALUES["<SECURITY_GROUP_ID>"]]
    assert node["MetadataOptions"]["HttpTokens"] == "required"
    assert node["IamInstanceProfile"]["Name"] in only(blocks("sh"), "create-instance-profile")
    assert node["ImageId"].startswith("resolve:ssm:/aws/service/deeplearning/")
    (disk,) = node["BlockDeviceMappings"]
    assert disk["Ebs"]["Encrypted"] is True
    assert disk["Ebs"]["DeleteOnTermination"] is True


def test_the_head_is_on_demand_and_only_spot_workers_train(config, paper):
    head, gpu = config["available_node_types"].values()
    assert "InstanceMarketOptions" not in head["node_config"]
    assert head["resources"] == {"CPU": 0}
    assert gpu["node_config"]["InstanceMarketOptions"] == {"MarketType": "spot"}
    assert gpu["min_workers"] == 0
    assert room([gpu["resources"]], paper) == 1
    # The autoscaler drops a whole request that exceeds the cluster's own limit.
    assert gpu["max_workers"] == config["max_workers"] > 0


def test_it_requires_a_token_and_holds_no_secret(config):
    assert config["auth_mode"] == "token"
    assert not re.search(r"RAY_AUTH_|AWS_\w*(KEY|TOKEN)|aws_credentials|AKIA|\w{40}", TEXT)
    assert "0.0.0.0" not in TEXT + DOCS


def test_only_the_code_is_copied(config):
    sources = {Path(source).as_posix() for source in config["file_mounts"].values()}
    assert sources == {"platform", "jobs", "search_spaces", "pyproject.toml", "README.md"}
    for target, source in config["file_mounts"].items():
        assert (ROOT / source).exists()
        assert Path(target) == "~/angiosweep" / Path(source)


def test_every_node_gets_one_pinned_ray(config):
    assert re.search(r"'ray\[.*\]==[\d.]+'", only(config["head_setup_commands"], "pip install"))
    (versions,) = config["cluster_synced_files"]
    assert only(config["head_setup_commands"], "pip freeze").endswith(f"> {versions}")
    assert f"-r {versions}" in only(config["worker_setup_commands"], "pip install")


def test_what_to_fill_in_is_at_the_top():
    top = yaml.safe_dump(yaml.safe_load(TEXT)["metadata"])
    assert set(re.findall(r"<[A-Z_]+>", top)) == set(VALUES)
    assert not re.search(r"<[A-Z_]+>", TEXT.partition("\ncluster_name:")[2])


def test_a_bucket_left_unfilled_ends_the_set_up(on_node):
    unfilled = yaml.safe_load(TEXT.replace("<REGION>", VALUES["<REGION>"]))
    write, check = map(on_node, settings_commands(unfilled)[:2])
    assert (write.returncode, check.returncode) == (0, 1)
    assert "<BUCKET>" in check.stdout


@pytest.mark.parametrize("kind", ["head", "worker"])
def test_ray_starts_in_the_project_with_the_study_s_settings(kind, config, on_node, tmp_path):
    for command in settings_commands(config) * 2:  # `ray up` may be run again
        assert on_node(command).returncode == 0
    assert (tmp_path / ".bashrc").read_text() == "source ~/angiosweep.env\n"
    started = on_node(only(config[f"{kind}_start_ray_commands"], "ray start"))
    seen = dict(line.split("=", 1) for line in started.stdout.splitlines())
    expected = {
        "PWD": str(tmp_path / "angiosweep"),
        "PATH": f"{tmp_path}/venv/bin:{tmp_path}/tools",
        "ANGIOSWEEP_DATA": "s3://angiograms/data",
        "ANGIOSWEEP_STORE": "s3://angiograms/store",
        "ANGIOSWEEP_PRESET": "paper",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled",
    }
    assert {name: seen.get(name) for name in expected} == expected
    flags = {
        "head": {"--dashboard-host=127.0.0.1", "--autoscaling-config=~/ray_bootstrap_config.yaml"},
        "worker": {"--address=127.0.0.1:6379"},
    }
    assert flags[kind] <= set(seen["ARGUMENTS"].split())


def test_a_head_with_no_workers_asks_for_them(config, paper, tmp_path, monkeypatch):
    """From the file that `ray up` leaves on the head, to the driver's request."""
    requests = []
    monkeypatch.setattr(ray, "nodes", lambda: [{"NodeID": "head", "Alive": True, "Resources": {}}])
    monkeypatch.setattr(
        "angiosweep.sweep.cluster.request_resources", lambda bundles: requests.append(bundles)
    )
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "ray_bootstrap_config.yaml").write_text(json.dumps(config))

    cluster = Cluster(SimpleNamespace(resources=paper), None)
    cluster.refuse_the_impossible()
    cluster.ask_for(30)
    assert requests == [[{"CPU": 3, "GPU": 1}] * 4 * config["max_workers"]]
    with pytest.raises(UserError, match="cannot grow enough"):
        Cluster(SimpleNamespace(resources=replace(paper, workers=9)), None).refuse_the_impossible()


def test_shell_commands_parse(config):
    commands = [each for key in config if key.endswith("_commands") for each in config[key]]
    # Ray runs each command inside parentheses.
    for script in [f"({command})" for command in commands] + blocks("sh"):
        parsed = subprocess.run([BASH, "-n"], input=script, capture_output=True, text=True)
        assert (parsed.returncode, parsed.stderr) == (0, ""), script


def test_the_policies_allow_this_cluster_and_little_else(config):
    store, head = (json.loads(filled(block))["Statement"] for block in blocks("json"))

    def allows(policy, action, resource):
        return any(
            action in rule["Action"] and fnmatchcase(resource, pattern)
            for rule in policy
            for pattern in rule["Resource"]
        )

    bucket = f"arn:aws:s3:::{VALUES['<BUCKET>']}"
    assert allows(store, "s3:PutObject", f"{bucket}/store/file")
    assert not allows(store, "s3:GetObject", f"{bucket}/data/file")
    assert allows(head, "s3:GetObject", f"{bucket}/data/file")
    assert not allows(store + head, "s3:DeleteObject", f"{bucket}/data/file")
    for name, group in config["available_node_types"].items():
        role = f"arn:aws:iam::1:role/{group['node_config']['IamInstanceProfile']['Name']}"
        assert allows(head, "iam:PassRole", role) == (name == "gpu")
        image = group["node_config"]["ImageId"].removeprefix("resolve:ssm:")
        assert allows(head, "ssm:GetParameters", f"arn:aws:ssm:eu-west-1::parameter{image}")
    assert all(action.startswith("s3:") for rule in store for action in rule["Action"])
    for rule in store + head:
        assert "*" not in "".join(rule["Action"])
        if any(resource.endswith(":instance/*") for resource in rule["Resource"]):
            (value,) = rule["Condition"]["StringEquals"].values()
            assert value in (config["cluster_name"], "RunInstances")


def test_the_kuberay_workers_hold_a_paper_trial(paper):
    (job,) = map(yaml.safe_load, blocks("yaml"))
    (group,) = job["spec"]["rayClusterSpec"]["workerGroupSpecs"]
    limits = group["template"]["spec"]["containers"][0]["resources"]["limits"]
    pod = {"CPU": limits["cpu"], "GPU": limits["nvidia.com/gpu"]}
    assert room([pod] * group["minReplicas"], paper) == 1
