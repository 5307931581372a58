"""The shipped configurations, and each way to log in, on real servers."""

import base64
import contextlib
import json
import logging
import os
import shutil
import ssl
import subprocess
import traceback
from pathlib import Path

import nkeys
import pytest

import coagent
from coagent_transports import BadAddress, BlobMissing, Denied, Unsuitable
from coagent_transports.conformance import append_numbers, read_log
from coagent_transports.local import LocalServer
from coagent_transports.local.ports import Port
from coagent_transports.protocol import Full

CONFIGS = Path(__file__).parents[2] / "transports/configs"
PASSWORDS = {"TENANT_A_PASSWORD": "secret-a", "TENANT_B_PASSWORD": "secret-b", "ADMIN_PASSWORD": "secret-c"}


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls"))


def make_certificate(folder):
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=test "
        "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    )
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder / "cert.pem", folder / "key.pem"


@contextlib.contextmanager
def shipped(config, folder, certificate, **variables):
    shutil.copytree(CONFIGS, folder / "shipped")
    server = LocalServer(folder, config=f"include ./shipped/{config}")
    variables.setdefault("TENANT_BYTES", 2**26)
    variables |= PASSWORDS | {
        "NATS_LISTEN": f"127.0.0.1:{server.port}",
        "NATS_MONITOR": server.monitor_url.removeprefix("http://"),
        "NATS_STORE": folder / "store",
        "NATS_CERT": certificate[0],
        "NATS_KEY": certificate[1],
        "NATS_CLUSTER_CA": certificate[0],
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, json.dumps(value, default=str))
        with server:
            yield server


@pytest.fixture(scope="module")
def server(nats_binary, tmp_path_factory, certificate):
    with shipped("server.conf", tmp_path_factory.mktemp("production"), certificate) as server:
        yield server


@pytest.fixture
def tenant(certificate):
    return lambda name: {"user": f"tenant-{name}", "password": f"secret-{name}", "tls_ca": certificate[0]}


def test_the_server_syncs_every_write(server):
    settings = server.monitor("varz")["jetstream"]["config"]
    assert settings["sync_always"] and settings["store_dir"].endswith("store/jetstream")


@pytest.mark.parametrize("in_url", [False, True])
async def test_a_wrong_password_is_named_but_not_shown(connect, server, certificate, caplog, in_url):
    caplog.set_level(logging.DEBUG)
    url = server.url.replace("//", "//tenant-a:hunter2@") if in_url else server.url
    login = {} if in_url else {"user": "tenant-a", "password": "hunter2"}
    with pytest.raises(Denied, match="password") as caught:
        await connect(url, tls_ca=certificate[0], **login)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value)) + caplog.text


async def test_one_tenant_can_neither_read_nor_write_anothers_workspace(connect, server, tenant):
    a, b = await connect(server.url, **tenant("a")), await connect(server.url, **tenant("b"))
    await a.append(b"of a")
    await a.put_blob("private", b"of a")
    with pytest.raises(BlobMissing):
        await b.get_blob("private")
    await b.delete_blob("private")
    assert [entry.data for entry in await append_numbers(b, 2)] == [b"1", b"2"]
    await b.trim(2)
    assert [entry.data for entry in await read_log(a, 1)] == [b"of a"]
    assert await a.get_blob("private") == b"of a"


async def test_a_tenant_that_fills_its_quota_does_not_stop_another(
    connect, nats_binary, tmp_path, certificate, tenant
):
    with shipped("server.conf", tmp_path, certificate, TENANT_BYTES=2**21) as server:
        a, b = await connect(server.url, **tenant("a")), await connect(server.url, **tenant("b"))
        with pytest.raises(Full):
            await a.put_blob("large", os.urandom(2**22))
        await b.put_blob("large", os.urandom(2**20))
        assert len(await b.get_blob("large")) == 2**20


async def test_the_variables_log_in_to_the_server_that_is_named_with_them(
    server, certificate, monkeypatch, workspace
):
    login = {"NATS_USER": "tenant-a", "NATS_PASSWORD": "secret-a", "TLS_CA": str(certificate[0])}
    for name, value in (login | {"URL": server.url}).items():
        monkeypatch.setenv(f"COAGENT_{name}", value)

    async with coagent.connect(workspace=workspace, user=None, tls_ca=None) as ws:
        await ws.records.put("key", 1)
    async with coagent.connect(workspace=workspace, user="tenant-b", password="secret-b") as ws:
        assert await ws.records.get("key") is None
    with pytest.raises(coagent.Refused, match="login"):
        async with coagent.connect(server.url, tls_ca=certificate[0]):
            pass


async def test_an_account_without_jetstream_is_named(connect, server, certificate):
    with pytest.raises(Unsuitable, match="JetStream"):
        await connect(server.url, user="admin", password="secret-c", tls_ca=certificate[0])


async def test_tls_checks_the_server_and_never_falls_back(connect, server, nats_server, certificate):
    url = server.url.replace("nats://", "tls://tenant-a:secret-a@")
    with pytest.raises(Denied, match="certificate verify failed"):
        await connect(url)
    with pytest.raises(Unsuitable, match="does not offer TLS"):
        await connect(nats_server.url.replace("nats:", "tls:"))
    with pytest.raises(BadAddress, match="tls_ca"):
        await connect(url, tls_ca=certificate[0].with_name("absent.pem"))
    assert await (await connect(url, tls=ssl.create_default_context(cafile=certificate[0]))).newest() == 0


async def test_a_client_certificate_logs_in_again_after_a_restart(
    connect, nats_binary, tmp_path, certificate, persist, caplog
):
    cert, key = certificate
    config = f'tls {{ cert_file: "{cert}", key_file: "{key}", ca_file: "{cert}", verify: true }}'
    with LocalServer(tmp_path, config=config) as server:
        transport = await connect(server.url, tls_ca=cert, tls_cert=cert, tls_key=key)
        server.stop()
        server.start()
        assert await persist(transport.newest) == 0
    assert caplog.text == ""


async def test_a_rotated_certificate_is_read_at_the_next_connection(connect, nats_binary, tmp_path, persist):
    cert, key = make_certificate(tmp_path)
    config = f'tls {{ cert_file: "{cert}", key_file: "{key}", ca_file: "{cert}", verify: true }}'
    with LocalServer(tmp_path, config=config) as server:
        transport = await connect(server.url, tls_ca=cert, tls_cert=cert, tls_key=key)
        make_certificate(tmp_path)
        server.stop()
        server.start()
        assert await persist(transport.newest) == 0


async def test_a_token_logs_in_as_an_option_or_in_the_url(connect, nats_binary, tmp_path):
    with LocalServer(tmp_path, config="authorization { token: sesame }") as server:
        await (await connect(server.url, token="sesame")).append(b"x")
        assert await (await connect(server.url.replace("//", "//sesame@"))).newest() == 1
        with pytest.raises(Denied):
            await connect(server.url)


@pytest.mark.parametrize("rule", ['publish: {deny: "coagent.*.log.*"}', 'subscribe: {deny: "_INBOX.>"}'])
async def test_a_missing_permission_is_named_rather_than_timing_out(connect, nats_binary, tmp_path, rule):
    config = f"authorization {{ users: [{{user: me, password: mine, permissions: {{ {rule} }} }}] }}"
    with LocalServer(tmp_path, config=config) as server, pytest.raises(Denied, match="permissions"):
        await (await connect(server.url, user="me", password="mine")).append(b"x")


def new_key(prefix):
    return nkeys.from_seed(nkeys.encode_seed(os.urandom(32), prefix))


def jwt(issuer, subject, **claims):
    def encode(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    body = {
        "iss": issuer.public_key.decode(),
        "sub": subject.public_key.decode(),
        "nats": claims | {"version": 2},
    }
    signed = b".".join(
        encode(json.dumps(part).encode()) for part in ({"typ": "JWT", "alg": "ed25519-nkey"}, body)
    )
    return (signed + b"." + encode(issuer.sign(signed))).decode()


async def test_a_credentials_file_logs_in(connect, nats_binary, tmp_path):
    operator, user = new_key(nkeys.PREFIX_BYTE_OPERATOR), new_key(nkeys.PREFIX_BYTE_USER)
    account, system = new_key(nkeys.PREFIX_BYTE_ACCOUNT), new_key(nkeys.PREFIX_BYTE_ACCOUNT)
    unlimited = dict.fromkeys(["subs", "data", "payload"], -1)
    limits = unlimited | dict.fromkeys(["conn", "disk_storage", "mem_storage", "streams", "consumer"], -1)
    config = f"""
        operator: "{jwt(operator, operator, type="operator")}"
        system_account: {system.public_key.decode()}
        resolver: MEMORY
        resolver_preload {{
            {account.public_key.decode()}: "{jwt(operator, account, type="account", limits=limits)}"
            {system.public_key.decode()}: "{jwt(operator, system, type="account")}"
        }}"""
    credentials = tmp_path / "user.creds"
    with LocalServer(tmp_path, config=config) as server:
        credentials.write_text("something else\n")
        with pytest.raises(BadAddress, match="credentials"):
            await connect(server.url, credentials=credentials)
        credentials.write_text(
            f"-----BEGIN NATS USER JWT-----\n{jwt(account, user, type='user', **unlimited)}\n"
            f"------END NATS USER JWT------\n\n-----BEGIN USER NKEY SEED-----\n{user.seed.decode()}\n"
            "------END USER NKEY SEED------\n"
        )
        assert len(await append_numbers(await connect(server.url, credentials=credentials), 2)) == 2


async def test_the_cluster_replicates_over_tls(connect, nats_binary, tmp_path, certificate, tenant, persist):
    ports = [Port() for _ in range(3)]
    addresses = [f"127.0.0.1:{port.number}" for port in ports]
    with contextlib.ExitStack() as stack:
        nodes = [
            stack.enter_context(
                shipped(
                    "cluster.conf",
                    tmp_path / name,
                    certificate,
                    NATS_NAME=name,
                    NATS_CLUSTER_LISTEN=address,
                    NATS_ROUTES=[f"nats://{route}" for route in addresses],
                )
            )
            for name, address in zip("abc", addresses, strict=True)
        ]
        url = ",".join(node.url for node in nodes)
        transport = await persist(lambda: connect(url, **tenant("a")))
        entries = await append_numbers(transport, 3)
        assert all(node.monitor("varz")["jetstream"]["config"]["sync_always"] for node in nodes)
        nodes[0].stop()
        assert await read_log(transport, 3) == entries
