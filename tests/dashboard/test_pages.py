"""Every page, as a browser shows it."""

import pytest
from playwright.sync_api import expect

from tests.dashboard import scene
from tests.dashboard.browsing import PHONE

MARKUP = "<img src=x onerror=alert(1)><b id=injected>\"'`<i>`"


@pytest.mark.long
@pytest.mark.timeout(600)
def test_each_shows_the_truth_as_text_to_anyone_in_either_theme_and_on_a_phone(sky, open_tab):
    sky.write("prices/lambda/vms.csv", _PRICES)
    sky.environment["ANYSKY_CATALOG_DIR"] = str(sky.folder / "prices")
    sky.configure(budget={"monthly": 500}, jobs={"webhook": f"http://127.0.0.1:1/{scene.SECRET}"})
    scene.stage(sky, MARKUP, MARKUP).ask()
    shown = {
        "": ("of a budget of $500.00", "eval-mmlu #2", "exited with code 3", "anysky autostop dev"),
        "clusters/dev": (MARKUP, "WANDB_API_KEY: <hidden>", "HF: <hidden>", "Cluster dev is up", "GPU 87%"),
        "clusters/dev/jobs/1": ("tokens/s", f"20 {MARKUP}"),
        "jobs/1": ("Recoveries1", "Lost", "accelerators: H100:8", "Log of attempt 2"),
        "jobs/2": ("out of memory",),
        "jobs/3": ("Pipeline", "train, after tokenize, dedupe"),
        "pools/workers": ("Ready",),
        "services": ("1 of 1",),
        "services/chat": ("listening", "readiness_probe"),
        "infrastructure": ("6 free", "10 of 16 in use", "no AWS credentials were found"),
        "prices": ("$3.00", "$24.00"),
        "volumes": (f"team={MARKUP}",),
        "buckets": ("corpus",),
        "config": ("webhook: <hidden-1>",),
    }
    desk, phone = open_tab(sky), open_tab(sky, viewport=PHONE, color_scheme="dark")
    for path in scene.PAGES:
        desk.go(path)
        for text in shown.get(path, ()):
            expect(desk.page.locator("main")).to_contain_text(text)
        assert desk.page.locator("#injected, main img, main i").count() == 0
        assert scene.SECRET not in desk.page.content()
        assert desk.serious_findings() == [], path
    desk.context.close()
    for path in scene.PAGES:
        phone.go(path)
        assert phone.page.evaluate("document.documentElement.scrollWidth") == PHONE["width"], path
        assert path not in ("", "jobs", "jobs/1", "config") or phone.serious_findings() == []
    phone.page.get_by_role("button", name="Menu").click()
    phone.page.get_by_role("button", name="Light or dark").click()
    phone.page.get_by_role("link", name="Pools").click()
    expect(phone.page.locator(".side")).to_have_css("background-color", "rgb(255, 255, 255)")


_PRICES = """InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,Price,Region,GpuInfo,SpotPrice
gpu_8x_h100_sxm5,H100,8,208,1800,24,us-east-1,,
"""
