"""Ray and LMCache on our NIXL layer, and the real NIXL beside it."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from servers import shim
from vllm_server import free_port

TESTS = Path(__file__).parents[2]


def run(program, **variables):
    """The real NIXL may crash as its interpreter exits, so each program ends before that."""
    program = textwrap.dedent(program) + "\nimport os, sys; sys.stdout.flush(); os._exit(0)"
    result = subprocess.run(
        [sys.executable, "-c", program],
        env=os.environ | {"RAILIO_HOST": "127.0.0.1"} | variables,
        cwd=TESTS,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def test_the_real_nixl_passes_the_tests_of_ours():
    program = "import pytest; assert pytest.main(['-q', '-Wdefault', 'test_nixl.py']) == 0"
    assert "runs on railio" not in run(program, RAILIO_TESTS_NIXL="real")


@pytest.mark.parametrize("as_hicache", [False, True])
def test_a_storage_agent_is_the_real_nixls(tmp_path, as_hicache):
    program = f"""
    import os, numpy as np
    import pytest
    from nixl._api import nixl_agent, nixl_agent_config, nixlBind
    agent = nixl_agent("disk", nixl_agent_config(backends=[]))
    if {as_hicache}:
        config = nixlBind.nixlAgentConfig()
        config.syncMode = nixlBind.NIXL_THREAD_SYNC_STRICT
        agent.agent = nixlBind.nixlAgent("disk", config)
        agent.plugin_list = agent.agent.getAvailPlugins()
    assert "POSIX" in agent.get_plugin_list()
    agent.create_backend("POSIX", {{}})
    memory, file = np.full(4096, 7, np.uint8), os.open("{tmp_path}/spill", os.O_CREAT | os.O_RDWR)
    ours = agent.register_memory([(memory.ctypes.data, 4096, 0, "")], "DRAM")
    theirs = agent.register_memory([(0, 4096, file, "")], "FILE")
    handle = agent.initialize_xfer("WRITE", ours.trim(), theirs.trim(), "disk")
    state = agent.transfer(handle)
    while state == "PROC":
        state = agent.check_xfer_state(handle)
    with pytest.raises(nixlBind.nixlNotFoundError):
        agent.initialize_xfer("WRITE", ours.trim(), theirs.trim(), "nobody")
    nixl_agent("network")
    """
    log = run(program, **shim("nixl"))
    assert (tmp_path / "spill").read_bytes() == b"\7" * 4096
    assert "'network' runs on railio" in log and "'disk' runs on railio" not in log


def test_ray_actors_pass_a_thousand_tensors_and_keep_none():
    program = """
    import os, time, ray, torch
    from ray.experimental.rdt.util import get_tensor_transport_manager

    def tensor(number):
        return torch.arange(1 + 37 * number) * number

    @ray.remote(num_cpus=0)
    class Actor:
        @ray.method(tensor_transport="nixl")
        def make(self, number):
            return tensor(number)

        def check(self, received, number):
            return torch.equal(received, tensor(number))

        def held(self):
            agent = get_tensor_transport_manager("NIXL").get_nixl_agent()
            regions = agent._agent._running()[0].stats()["regions"]
            return regions, len(os.listdir("/proc/self/fd"))

    ray.init(num_cpus=1, include_dashboard=False, _node_ip_address="127.0.0.1")
    try:
        actors = maker, checker = Actor.remote(), Actor.remote()

        def held_after(numbers):
            assert all(ray.get(checker.check.remote(maker.make.remote(n), n)) for n in numbers)
            for _ in range(300):
                regions, files = zip(*ray.get([each.held.remote() for each in actors]))
                if not any(regions):
                    return sum(files)
                time.sleep(0.1)
            raise AssertionError(f"regions are left: {regions}")

        before = held_after(range(20))
        assert held_after(range(1000)) <= before + 4
    finally:
        ray.shutdown()
    """
    run(program, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", **shim("nixl"))


def test_lmcaches_transfer_channel_writes_and_reads_pages():
    program = f"""
    import torch
    from lmcache.inprocess.v1.transfer_channel.nixl_channel import NixlChannel
    from lmcache.v1.memory_management import MemoryFormat, MemoryObjMetadata, TensorMemoryObj

    PAGE, URL = 4096, "127.0.0.1:{free_port()}"
    ours, theirs = torch.randint(1, 256, (16, PAGE)).byte(), torch.zeros(16, PAGE).byte()
    near, far = (
        NixlChannel(
            device="cpu", role="both", buffer_ptr=pool.data_ptr(), buffer_size=pool.numel(),
            align_bytes=PAGE, tp_rank=0, peer_init_url=url,
        )
        for pool, url in [(ours, None), (theirs, URL)]
    )
    near.lazy_init_peer_connection("near", "far", URL)

    def objects(*pages):
        shape, form = torch.Size([PAGE]), MemoryFormat.BINARY
        described = [MemoryObjMetadata(shape, torch.uint8, at, PAGE, 1, fmt=form) for at in pages]
        return [TensorMemoryObj(ours[each.address], each, None) for each in described]

    before = ours.clone()
    near.batched_write(objects(3, 9), dict(receiver_id="far", remote_indexes=[12, 1]))
    assert torch.equal(theirs[[12, 1]], ours[[3, 9]]) and theirs.count_nonzero() == 2 * PAGE
    near.batched_read(objects(0, 5), dict(sender_id="far", remote_indexes=[1, 12]))
    before[[0, 5]] = before[[9, 3]]
    assert torch.equal(ours, before)
    """
    assert "runs on railio" in run(program, **shim("nixl"))
