import pytest
from build import SITE
from driving import Site, chromium
from serving import serving


@pytest.fixture(scope="session")
def url():
    assert SITE.exists(), "build the site first: python playground/build.py"
    with serving(SITE.parent) as root:  # Under a path, as on most hosts.
        yield f"{root}/{SITE.name}"


@pytest.fixture(scope="session")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def _open_site(browser, url):
    with browser.new_context(viewport={"width": 1360, "height": 1000}) as context:
        yield Site(context, url).visit()


@pytest.fixture
def site(_open_site):
    """A page that a file's tests share, since Python takes seconds to start."""
    yield _open_site
    faults = _open_site.faults.copy()
    _open_site.faults.clear()
    assert faults == []


@pytest.fixture
def new_site(browser, url):
    """A browser that has never been to the site."""
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        site = Site(context, url)
        yield site
    assert site.faults == []
