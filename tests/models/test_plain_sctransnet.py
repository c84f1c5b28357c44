import torch

from benchmarks.baseline_network import PlainSCTransNet
from istd.models.sctransnet import SCTransNet


@torch.no_grad()
def test_the_reordered_sctransnet_computes_what_the_plain_one_does():
    torch.manual_seed(0)
    ours, plain, frames = SCTransNet(), PlainSCTransNet(), torch.randn(2, 1, 32, 64)
    plain.load_state_dict(ours.state_dict())
    torch.testing.assert_close(ours(frames), plain(frames), atol=2e-3, rtol=1e-3)
