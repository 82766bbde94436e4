"""Headless Chromium, offline and with software WebGL."""

import os
import shutil

import pytest

HEADLESS_FLAGS = ("--headless", "--disable-dev-shm-usage", "--disable-gpu-compositing", "--window-size=1000,700")
SOFTWARE_WEBGL_FLAGS = ("--use-angle=swiftshader", "--enable-unsafe-swiftshader")
OFFLINE_FLAGS = ("--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND")


@pytest.fixture(scope="module")
def chromium():
    driver_path = shutil.which("chromedriver")
    browser_path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not (driver_path and browser_path):
        abort_test = pytest.fail if os.environ.get("CI") else pytest.skip
        abort_test("requires Chromium: apt install chromium chromium-driver")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = browser_path
    # Chromium's sandbox does not start as root.
    root_flags = ["--no-sandbox"] if os.geteuid() == 0 else []
    for flag in (*HEADLESS_FLAGS, *SOFTWARE_WEBGL_FLAGS, *OFFLINE_FLAGS, *root_flags):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver_path)) as browser:
        yield browser
