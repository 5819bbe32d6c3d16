import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from matcli import threads
from matcli.progress import set_display
from tests.support import CLASSES, TINY_BACKBONE, simulated_photo

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Some tests load ONNX Runtime themselves.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each of hundreds of processes would compile the package again.
os.environ["GOMP_SPINCOUNT"] = "3000"  # As under the command, so that a busy machine does not stall the tests.


@pytest.fixture(scope="session", autouse=True)
def one_core_for_each_worker():
    """Workers that each start threads for all the cores wait for each other. matcli's own tiles stay on two threads."""
    if "PYTEST_XDIST_WORKER" in os.environ:
        threads.set_threads(1)
        threads._chosen = 2


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["MATCLI_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("MATCLI_DATA")
    if not folder:
        pytest.skip("MATCLI_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Three simulated classes of twelve photos."""
    root, random = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for name in CLASSES:
        (root / name).mkdir()
        for number in range(12):
            simulated_photo(name, random).save(root / name / f"{number:02}.jpg", quality=92)
    return root


@pytest.fixture(scope="session")
def random_weights(tmp_path_factory):
    """Makes a weights file for a timm name, so that no test needs the network."""
    import timm
    import torch
    from safetensors.torch import save_file

    def make(name):
        path = tmp_path_factory.getbasetemp() / f"{name}.safetensors"
        if not path.exists():
            torch.manual_seed(0)
            save_file(timm.create_model(name).state_dict(), path)
        return path

    return make


@pytest.fixture(scope="session")
def tiny(random_weights):
    return {"backbone": TINY_BACKBONE, "weights": random_weights(TINY_BACKBONE), "size": 64, "precision": "fp32"}


@pytest.fixture(scope="session")
def manifest(photos, tmp_path_factory):
    from matcli.stages.split import split

    path = tmp_path_factory.mktemp("manifest") / "split.csv"
    # Some of these photos differ only by a shift and their noise, and would be kept together.
    split(photos, path, test=1 / 3, ignore_near_duplicates=True)
    return path


@pytest.fixture(scope="session")
def model(manifest, tiny):
    from matcli.stages.train import train

    path = manifest.with_name("model.safetensors")
    train(manifest, path, **tiny)
    return path


@pytest.fixture(scope="session")
def quick_matcli():
    """A shell command that acts as `matcli` does, and starts at once. Tests of start-up use the real one."""
    script = Path(__file__).with_name("preloaded.py")
    with tempfile.TemporaryDirectory() as folder:  # The path of a socket must be short.
        address = f"{folder}/socket"
        with subprocess.Popen([sys.executable, "-P", script, "serve", address], stdout=subprocess.PIPE) as server:
            assert server.stdout.readline() == b"ready\n"
            yield f"{sys.executable} -IS {script} run {address}"
            server.terminate()


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working folder, so that a test can use short file names."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def stop_at():
    """Has SIGTERM arrive in the middle of a loop, as it does under the command."""

    def arrange(wanted, step):
        def display(items, label, total):
            for number, item in enumerate(items):
                if (label, number) == (wanted, step):
                    signal.raise_signal(signal.SIGTERM)
                yield item

        set_display(display)

    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    yield arrange
    set_display(None)
    signal.signal(signal.SIGTERM, previous)


@pytest.fixture(scope="session")
def browser():
    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("chromium is not on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def open_page(browser):
    """Opens an HTML file offline, with Playwright's options for a context. A script error or a fetch fails the test."""
    contexts, problems = [], []

    def opened(path, **options):
        contexts.append(browser.new_context(offline=True, **options))
        page = contexts[-1].new_page()
        page.set_default_timeout(15_000)
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url))
        page.goto(Path(path).resolve().as_uri())
        return page

    yield opened
    for context in contexts:
        context.close()
    assert not problems
