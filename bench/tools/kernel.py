import subprocess
import time
from functools import partial

from bench.measure import median_ms, row
from core.local.kernel import python

CELLS = {"`1 + 1`": "1 + 1", "3 MB of output": "print('x' * 3_000_000)"}


async def measure(call):
    cold = await median_ms(partial(python.run, call, {"code": "1 + 1"}), 1)
    from jupyter_client.manager import AsyncKernelManager

    begun = time.perf_counter()
    manager = AsyncKernelManager(transport_encryption="required")
    await manager.start_kernel(stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    client = manager.client()
    client.start_channels()
    try:
        await client.wait_for_ready(60)
        bare = (time.perf_counter() - begun) * 1000
        row("python, cold", cold, "ms", f"jupyter_client, already imported: {bare:,.0f} ms")
        for name, code in CELLS.items():
            took = await median_ms(partial(python.run, call, {"code": code}), 11)
            execute = partial(client.execute_interactive, code, output_hook=lambda message: None)
            bare = await median_ms(execute, 11)
            row(f"python, {name}, warm", took, "ms", f"jupyter_client: {bare:.2f} ms")
    finally:
        client.stop_channels()
        await manager.shutdown_kernel(now=True)
