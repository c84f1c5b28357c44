"""The files in cluster/ and infra/ that cannot be run here, each before its own tool's validator."""

import json

import yaml

from tests.services.rig import ROOT

COMPOSE = ("docker-compose", "--file", ROOT / "infra" / "compose.yaml", "config", "--format", "json")
SECRETS = {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b", "POSTGRES_PASSWORD": "c"}


def test_shell_scripts(commands):
    assert commands.run("shellcheck", *(ROOT / "cluster").glob("*.sh")) == ""


def test_compose_has_no_default_password_and_publishes_on_loopback(commands):
    for name in SECRETS:
        refused = commands.start(*COMPOSE, **SECRETS | {name: None})
        assert refused.finish() != 0
        assert name in refused.output
    services = json.loads(commands.run(*COMPOSE, **SECRETS))["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}


def test_the_ray_cluster_file_suits_rays_schema_and_keeps_the_token():
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(yaml.safe_load((ROOT / "cluster" / "ray-cluster.yaml").read_text()))
    validate_config(config)
    for role in ("head", "worker"):
        assert config[f"{role}_start_ray_commands"][-1].startswith("RAY_AUTH_MODE=token ")
