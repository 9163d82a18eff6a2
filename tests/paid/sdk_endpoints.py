"""List the POST endpoints of the installed OpenAI, Anthropic and Google SDKs that loopbound does not know.

python -m tests.paid.sdk_endpoints
"""

import importlib.util
import re
import sys
from pathlib import Path

from loopbound.dialects.orders.endpoints import ENDPOINTS, pattern
from loopbound.dialects.paths import _ENDINGS

AN_ID = "ID"
# What Google's SDK puts in these places is a resource's whole name, and not an id alone.
NAMES = {
    "{model}": "models/ID",
    "{resourceName}": "models/ID",
    "{file_search_store_name}": "fileSearchStores/ID",
}
FEWEST = {"openai": 150, "anthropic": 100, "google.genai": 25}
"""Finding fewer means that the SDK is written in a new way, which `paths_in` has to learn."""


def paths_in(source):
    yield from re.findall(r'self\._post\(\s*(?:path_template\(\s*)?f?"([^"]+)"', source)
    yield from re.findall(r'method="POST",\s*path="([^"]+)"', source)
    for function in re.split(r"\n +(?:async )?def ", source):
        if 'method="post"' in function:
            yield from re.findall(r'_get_api_list\(\s*(?:path_template\(\s*)?f?"([^"]+)"', function)
        if re.search(r"request\w*\(\s*'post'", function):
            yield from re.findall(r"(?:path|endpoint_url) = \(?\s*f?'(?!\{path\})([^']+)'", function)


def endpoints_of(package):
    folder = Path(importlib.util.find_spec(package).origin).parent
    files = [*folder.glob("resources/**/*.py"), *folder.glob("*.py"), *folder.glob("_gaos/*.py")]
    found = set()
    for path in {path for file in files for path in paths_in(file.read_text(encoding="utf-8"))}:
        path = re.sub(r"\{+api_version\}+", "v1beta", path.partition("?")[0])
        path = re.sub(r"\{\w+\}", lambda name: NAMES.get(name[0], AN_ID), path)
        found.add("/" + path.lstrip("/"))
    return found


def is_known(path):
    """A `*` of the table stands only for an id here, so that a new word in that place is found."""
    has_dialect = path.endswith(_ENDINGS)
    return has_dialect or any(pattern(each.paths, AN_ID).search(path) for each in ENDPOINTS)


def main():
    has_failed = False
    for package, fewest in FEWEST.items():
        paths = endpoints_of(package)
        unknown = sorted(path for path in paths if not is_known(path))
        print(f"{package}: {len(paths)} endpoints, {len(unknown)} not in the table", *unknown, sep="\n  ")
        has_failed |= bool(unknown) or len(paths) < fewest
    return has_failed


if __name__ == "__main__":
    sys.exit(main())
