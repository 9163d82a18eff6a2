"""What Chromium makes of a page."""

import json
import os
import re
import shutil
import subprocess
from html import unescape

import pytest

ODD = "</title></svg><img src=x onerror=\"document.title='ran'\"><script>x</script>&amp;\u202e\x1b[31m"
SHOWN = ODD.replace("\u202e", "\\u202e").replace("\x1b", "\\x1b")
PROBE = """<iframe src="%s" style="width: %dpx; height: 900px" onload="
    const page = this.contentDocument, all = query => [...page.querySelectorAll(query)];
    const box = each => each.getBoundingClientRect();
    document.body.textContent = JSON.stringify({
        title: page.title,
        elements: [...new Set(all('*').map(each => each.localName))],
        texts: all('bdi').map(each => each.innerText),
        fetched: this.contentWindow.performance.getEntriesByType('resource').length,
        overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
        ...%s
    })"></iframe>"""


def look(path, width, facts):
    """Open a page at a width. `facts` is a JavaScript object of what else to find out."""
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium on PATH")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync"
    flags += " disable-component-update allow-file-access-from-files dump-dom"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    probe = path.with_name("probe.html")
    probe.write_text(PROBE % (path.name, width, facts))
    command = [program, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={path.parent}/profile"]
    done = subprocess.run([*command, probe.as_uri()], capture_output=True, encoding="utf-8", timeout=90)
    return json.loads(unescape(re.search("<body>(.*)</body>", done.stdout, re.S)[1]))
