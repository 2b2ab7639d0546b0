"""config.json as editors and scripts save it again."""

import json


def _mapped(value, change):
    """Applies `change` to the items of every object."""
    if not isinstance(value, dict):
        return value
    return dict(change([(key, _mapped(each, change)) for key, each in value.items()]))


def _in_capitals(config, keys):
    def change(items):
        return [
            (key.upper() if keys else key, each.upper() if isinstance(each, str) else each)
            for key, each in items
        ]

    return config | {"quantization_config": _mapped(config["quantization_config"], change)}


RESAVED = {
    "crlf": lambda config: json.dumps(config, indent="\t").replace("\n", "\r\n").encode(),
    "bom": lambda config: json.dumps(config).encode("utf-8-sig"),
    "utf-16": lambda config: json.dumps(config).encode("utf-16"),
    "sorted": lambda config: json.dumps(config, sort_keys=True, separators=(",", ":")).encode(),
    "reversed": lambda config: json.dumps(_mapped(config, reversed)).encode(),
    "capital values": lambda config: json.dumps(_in_capitals(config, keys=False)).encode(),
    "capital keys": lambda config: json.dumps(_in_capitals(config, keys=True)).encode(),
}
