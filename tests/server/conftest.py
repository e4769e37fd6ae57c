import pytest

from tests.server.harness import BACKENDS, Site, unique_name


@pytest.fixture(scope="module", params=BACKENDS)
def server(request, tmp_path_factory, gate_cache):
    """Shared by a module's tests, which keep apart by each using a name of its own."""
    site = Site.create(request.param, tmp_path_factory.mktemp("server"), gate_cache)
    with site.running("--max-upload-mb", "3", "--stall-seconds", "1.5") as running:
        yield running


@pytest.fixture(params=BACKENDS)
def site(request, tmp_path, gate_cache):
    return Site.create(request.param, tmp_path, gate_cache)


@pytest.fixture
def name():
    return unique_name()


@pytest.fixture
def key(server, name):
    return server.site.key(name)


@pytest.fixture
def client(server, key):
    with server.client(key) as client:
        yield client
