"""Running a script under torchrun. Ranks meet through files and talk over loopback only."""

import os
import subprocess
import sys
from pathlib import Path


def torchrun(count, script, folder, *arguments, environment=os.environ, timeout=500):
    """The script gets `folder` and the arguments. Its output and errors are in `stdout`."""
    meeting = "--rdzv-backend=c10d", "--rdzv-conf=store_type=file", "--local-addr=127.0.0.1"
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={count}", *meeting]
    paths = [str(Path(__file__).parent), environment.get("PYTHONPATH")]
    settings = {
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
    }
    with subprocess.Popen(
        [*command, f"--rdzv-endpoint={folder}/agent", script, folder, *arguments],
        env={**environment, **settings},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as job:
        try:
            output, _ = job.communicate(timeout=timeout)
        finally:
            job.terminate()  # which, unlike a kill, lets torchrun end its ranks
    return subprocess.CompletedProcess(job.args, job.returncode, output)


def place_in(folder):
    """For a rank: the init_method, its rank and the number of ranks."""
    return f"file://{folder}/ranks", int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
