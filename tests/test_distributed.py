"""Each test starts real torchrun agents, which talk over loopback or a private pair of network namespaces."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import psutil
import pytest
import safetensors.numpy
from planted import communities, probabilities

import nodewise as nw

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the agents are set up for Linux")

TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
LOOPBACK = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}

# With Adam's first step the weights show only the gradient's sign, so the script records the gradient itself.
RECORDER = """
import sys
import numpy as np
import torch
import nodewise as nw
from nodewise import ranks
from nodewise.training.optimizer import Optimizer

seen, step = [], Optimizer.step
def recording(self, rate):
    seen.append(np.concatenate([each.grad.flatten() for each in self.parameters]))
    step(self, rate)
Optimizer.step = recording

exact = {"model.width": 16, "dropout": {"input": 0, "hidden": 0}}
sampled = {"sampler": {"kind": "neighbor", "batch_size": 25, "fanout": 3}}
data, results = nw.load(sys.argv[1]), {}
with ranks.joined() as team:
    for name, recipe, epochs, settings in [
        ("full", "gcn", 1, exact),
        ("sampled", "sage", 1, exact | sampled | {"model.norm": "layer"}),
        ("single nodes", "sage", 1, exact | {"model.norm": "none", "sampler": {"kind": "neighbor", "batch_size": 1}}),
        ("score", "sage", 8, {"model.width": 16} | sampled),
    ]:
        seen.clear()
        score = nw.fit(data, recipe, epochs=epochs, settings=settings).score.value
        results[name] = score if name == "score" else seen[:3]
    class Own(torch.nn.Sequential):
        def forward(self, graph, x):
            return super().forward(x)
    torch.manual_seed(team.rank)
    own = nw.fit(data, module=Own(torch.nn.BatchNorm1d(8), torch.nn.Linear(8, 3)), epochs=3)
    results["own"] = own.predictor.state()[1]["weights.1.weight"]
    np.savez(f"{sys.argv[2]}-{team.rank}", **results)
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def on_two_ranks(*arguments):
    place = "--master-addr", "127.0.0.1", "--master-port", free_port()
    command = [*TORCHRUN, "--nproc-per-node", 2, *place, *arguments]
    return subprocess.run(list(map(str, command)), env=LOOPBACK, capture_output=True, text=True, timeout=120)


@pytest.fixture
def store(tmp_path):
    nw.prepare(communities(1200, signal=1.0), tmp_path / "store")
    return tmp_path / "store"


def test_two_ranks_give_one_processes_gradient_and_score(store, tmp_path):
    (script := tmp_path / "record.py").write_text(RECORDER)
    subprocess.run([sys.executable, script, store, tmp_path / "one"], check=True)
    done = on_two_ranks(script, store, tmp_path / "two")
    assert done.returncode == 0, done.stderr
    alone, first, second = (np.load(tmp_path / f"{name}.npz") for name in ("one-0", "two-0", "two-1"))
    for name in "full", "sampled", "single nodes":
        assert np.abs(alone[name]).max() > 0.01
        np.testing.assert_allclose(first[name][0], alone[name][0], atol=1e-5, err_msg=name)
        np.testing.assert_allclose(first[name], alone[name], atol=1e-3, err_msg=name)
        np.testing.assert_array_equal(first[name], second[name])
    np.testing.assert_array_equal(first["own"], second["own"])
    assert first["score"] == second["score"] == pytest.approx(alone["score"], abs=0.03)


def test_one_rank_writes_and_speaks(store, tmp_path):
    done = on_two_ranks("-m", "nodewise", "fit", store, "--recipe", "gat", "--epochs", 3, "--out", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    assert (done.stdout.count("Held-out"), done.stderr.count("Plan: ")) == (1, 1)
    written = pd.read_csv(tmp_path / "out/predictions.csv")
    np.testing.assert_allclose(
        probabilities(written), probabilities(nw.Model.load(tmp_path / "out").predict()), atol=1e-5
    )


def test_what_cannot_be_shared_is_refused(cli, store, tmp_path, monkeypatch):
    monkeypatch.setattr("nodewise.ranks.current", lambda: nw.ranks.Ranks(size=2))
    with pytest.raises(nw.InputError, match="auto is not one network"):
        nw.fit(nw.load(store))
    monkeypatch.setattr("nodewise.cli.terminal.SHARED_JOB", True)
    assert "Run diagnose by itself" in cli("diagnose", store, status=2).err


@contextlib.contextmanager
def two_hosts():
    """A command prefix, a network interface and an address for each: two namespaces if we may, else loopback."""
    names = [f"nodewise-{os.getpid()}-{side}" for side in "ab"]

    def ip(*words):
        return shutil.which("ip") and not subprocess.run(["ip", *words], capture_output=True).returncode

    try:
        made = all(ip("netns", "add", name) for name in names)
        made = made and ip("link", "add", "wire", "netns", names[0], "type", "veth", "peer", "wire", "netns", names[1])
        for host, name in enumerate(names, 1):
            made = made and ip("-n", name, "address", "add", f"10.77.0.{host}/24", "dev", "wire")
            made = made and ip("-n", name, "link", "set", "wire", "up") and ip("-n", name, "link", "set", "lo", "up")
        if made and ip("netns", "exec", names[0], "true"):
            yield [(["ip", "netns", "exec", name], "wire", f"10.77.0.{host}") for host, name in enumerate(names, 1)]
        else:
            yield [([], "lo", "127.0.0.1")] * 2
    finally:
        for name in names:
            ip("netns", "delete", name)


def kill_with_children(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        parent = psutil.Process(process.pid)
        for each in [parent, *parent.children(recursive=True)]:
            each.kill()
    process.wait()


@pytest.mark.clocked
def test_when_a_host_is_killed_the_job_resumes_from_a_whole_checkpoint(store, tmp_path):
    """The survivor's agent restarts its worker, which carries on alone."""
    out, port, agents = tmp_path / "out", free_port(), []
    fit = "-m", "nodewise", "fit", store, "--recipe", "sage", "--epochs", 10**6, "--time", 8, "--out", out
    with two_hosts() as hosts, (tmp_path / "log").open("w") as log:
        try:
            for number, (prefix, interface, address) in enumerate(hosts):
                meeting = f"is_host={int(not number)},last_call_timeout=4,keep_alive_interval=1,close_timeout=2"
                options = ["--nnodes", "1:2", "--max-restarts", 2, "--local-addr", address, "--rdzv-backend", "c10d"]
                options += ["--rdzv-endpoint", f"{hosts[0][2]}:{port}", "--rdzv-conf", meeting]
                environment = os.environ | {"GLOO_SOCKET_IFNAME": interface, "OMP_NUM_THREADS": "1"}
                command = list(map(str, [*prefix, *TORCHRUN, *options, *fit]))
                agents.append(subprocess.Popen(command, env=environment, stdout=log, stderr=log))
            deadline = time.monotonic() + 90
            while not (checkpoints := list(out.glob(".*/*.safetensors"))):
                assert time.monotonic() < deadline, (tmp_path / "log").read_text()
                time.sleep(0.05)
            kill_with_children(agents[1])
            assert "history" in safetensors.numpy.load(checkpoints[0].read_bytes())
            status = agents[0].wait(timeout=120)
        finally:
            for agent in agents:
                kill_with_children(agent)
    messages = (tmp_path / "log").read_text()
    assert status == 0, messages
    assert messages.index("Lost contact with another process") < messages.index("Resuming from the checkpoint")
    assert nw.Model.load(out).score.value > 0.8
