import subprocess
import sys

import pytest
import torch

RANK = """
import sys, torch, tritlab
from torch import distributed, nn
rank = int(sys.argv[1])
distributed.init_process_group("gloo", store=distributed.FileStore("rendezvous", 2), rank=rank, world_size=2)
torch.manual_seed(rank)
x = torch.randn(16, 6) + 3 * rank  # so that the ranks calibrate other signs and steps
model = nn.Sequential(nn.Linear(6, 8), nn.Hardtanh(), nn.Linear(8, 2))
model = tritlab.quantize(model, x, method=tritlab.methods.ANA(synchronous=True))
wrapped = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(wrapped.parameters(), 0.05)
tritlab.attach(wrapped, optimizer, steps=12)
for step in range(6):
    optimizer.zero_grad()
    wrapped(x).square().mean().backward()
    assert model[0].weight.grad.any() == (step < 3) or 0 < step < 3
    optimizer.step()
torch.save(model.state_dict(), f"{rank}.pt")
distributed.destroy_process_group()
"""


@pytest.mark.slow
def test_ranks_agree_though_a_layer_freezes(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    ranks = [subprocess.Popen([sys.executable, "-c", RANK, str(rank)], cwd=tmp_path) for rank in range(2)]
    try:
        assert [rank.wait(timeout=180) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    torch.testing.assert_close(torch.load(tmp_path / "0.pt"), torch.load(tmp_path / "1.pt"), rtol=0, atol=0)
