"""config_edit beside a load and a dump by the format's usual library."""

import io
import itertools
import json

import tomlkit
from ruamel.yaml import YAML

from bench.measure import median_ms, row
from core.local.config_edit import config_edit


def dump_yaml(data):
    YAML().dump(data, text := io.StringIO())
    return text.getvalue()


FORMATS = {
    "yaml": (lambda text: YAML().load(text), dump_yaml),
    "toml": (tomlkit.loads, tomlkit.dumps),
    "json": (json.loads, lambda data: json.dumps(data, indent=2)),
}


async def compare(call, form, sections, repeats):
    load, dump = FORMATS[form]
    file, ports = call.cwd / f"config.{form}", itertools.count(100)
    service = {"image": "nginx", "port": 80}
    file.write_text(dump({f"s{n}": service | {"tags": ["a", "b"]} for n in range(sections)}))

    def ours():
        edit = {"operation": "set", "key_path": "s1.port", "value": next(ports)}
        return config_edit.run(call, {"path": file.name} | edit)

    def bare():
        data = load(file.read_text())
        data["s1"]["port"] = next(ports)
        file.write_text(dump(data))

    label = f"config_edit set, {form}, {file.stat().st_size / 1000:,.1f} kB"
    if sections < 100:
        await call.host.aclose()
        row(f"{label}, cold", await median_ms(ours, 1), "ms")
    floor = await median_ms(bare, repeats)
    row(f"{label}, warm", await median_ms(ours, repeats), "ms", f"library {floor:,.1f} ms")


async def measure(call):
    for form in FORMATS:
        await compare(call, form, 10, 11)
        await compare(call, form, 3000, 1)
