"""--doctor: checks the key, the config, each tool and each worker, and prints each fix."""

import asyncio
import os
from collections.abc import Sequence
from pathlib import Path

from core.claude import ModelError
from core.config import ConfigError, ConfigFile, display_size, find_config
from core.local_tools import local_tools
from core.router import Router
from core.store.database import StoreError
from core.terminal.safe_text import visible
from core.toolspec import ToolError

TEXT_COLUMN = 34


class Doctor:
    def __init__(self) -> None:
        self.faults = 0

    def report(self, mark: str, subject: str, text: str) -> None:
        self.faults += mark == "FAIL"
        line = f"{mark:<5}{subject:<{TEXT_COLUMN - 6}} {visible(text)}"
        print(line.replace("\n", "\n" + " " * TEXT_COLUMN), flush=True)

    async def examine(self, config: str | None) -> None:
        try:
            config_file = find_config(config)
            display_size()
            found = config_file.path.exists()
            self.report(
                "ok",
                "config",
                f"{config_file.path}{'' if found else ' does not exist; using the defaults'}",
            )
        except ConfigError as error:
            self.report("FAIL", "config", str(error))
            config_file = ConfigFile(Path(os.devnull))
        try:
            router = Router(
                config_file, lambda event: None, _no_answer, attended=False, adopt=False
            )
        except (StoreError, ModelError, OSError) as error:
            return self.report("FAIL", "start", str(error))
        try:
            sound = router.db.value("PRAGMA quick_check") == "ok"
            self.report(
                "ok" if sound else "FAIL",
                "store",
                f"{router.db.path}{'' if sound else ' is damaged. Move it aside.'}",
            )
            await self._key(router)
            await self._tools(router)
            await self._workers(router)
        except StoreError as error:
            self.report("FAIL", "store", str(error))
        finally:
            await router.aclose()
        return None

    async def _key(self, router: Router) -> None:
        try:
            models = await router.claude.models()
        except ModelError as error:
            return self.report("FAIL", "API key", str(error))
        self.report("ok", "API key", "accepted")
        if any(id.startswith(router.model) for id in models) or not router.model.startswith(
            "claude"
        ):
            return self.report("ok", "model", router.model)
        return self.report(
            "FAIL",
            "model",
            f"{router.model} is not on this account. Set [claude] model to one of: {', '.join(models)}",
        )

    async def _tools(self, router: Router) -> None:
        for tool in local_tools():
            try:
                backing = await asyncio.to_thread(tool.check, router.host) if tool.check else ""
            except (ToolError, OSError) as error:
                self.report("FAIL", tool.name, str(error))
                continue
            optional = backing.startswith(("not_configured", "disabled"))
            self.report(
                "off" if optional else "ok",
                tool.name,
                backing or ("built in" if tool.run else "run by Anthropic"),
            )

    async def _workers(self, router: Router) -> None:
        fleet = router.connect()
        for worker in fleet.roster.workers.values() if fleet else ():
            await worker.probe_if_down()
            if not worker.link:
                self.report("FAIL", worker.name, worker.reason)
            elif worker.mesh.get("problem"):
                self.report("FAIL", worker.name, worker.mesh["problem"])
            else:
                self.report(
                    "ok", worker.name, f"{len(worker.tools)} tools, encryption: {worker.encryption}"
                )


async def _no_answer(question: str, choices: Sequence[object]) -> None:
    return None


def run_doctor(config: str | None) -> int:
    doctor = Doctor()
    asyncio.run(doctor.examine(config))
    print(f"\n{doctor.faults} to fix." if doctor.faults else "\nNothing to fix.")
    return int(doctor.faults > 0)
