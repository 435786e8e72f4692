import pytest

from anysky.proxies import proxy_for

PROXY = "http://proxy.test:3128"


@pytest.mark.parametrize(
    ("url", "variables", "chosen"),
    [
        ("https://a.test/x", {"HTTPS_PROXY": PROXY}, PROXY),
        ("https://a.test/x", {"https_proxy": "proxy.test:3128"}, PROXY),
        ("https://a.test/x", {}, None),
        ("http://a.test/x", {"HTTPS_PROXY": PROXY}, None),
        ("https://b.a.test/x", {"HTTPS_PROXY": PROXY, "no_proxy": "other, .A.test"}, None),
        ("https://ba.test/x", {"HTTPS_PROXY": PROXY, "NO_PROXY": "a.test"}, PROXY),
        ("https://me:word@a.test:8443/x", {"HTTPS_PROXY": PROXY, "NO_PROXY": "a.test:8443"}, None),
        ("https://a.test:9443/x", {"HTTPS_PROXY": PROXY, "NO_PROXY": "a.test:8443"}, PROXY),
        ("https://[::1]:8443/x", {"HTTPS_PROXY": PROXY, "NO_PROXY": "::1"}, None),
        ("https://a.test/x", {"HTTPS_PROXY": PROXY, "NO_PROXY": "*"}, None),
    ],
)
def test_the_proxy_for_a_url(url, variables, chosen):
    assert proxy_for(url, variables) == chosen
