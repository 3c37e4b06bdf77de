"""System programs that some tests need."""

import os
import shutil
import subprocess

import pytest


def find_program(*names, path=None):
    """Skips the test where the program is absent, except in CI, where that is a failure."""
    for name in names:
        if found := shutil.which(name, path=path):
            return found
    stop = pytest.fail if os.environ.get("PROBEBOARD_REQUIRE_PROGRAMS") else pytest.skip
    return stop(f"{names[0]} is not installed")


# Each window would load pages for an address bar that nobody sees, at up to two seconds of CPU.
_UNSEEN = "InitialWebUI,WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIReloadButton"
# Chromium heeds only the last such list, so ours repeats Playwright's.
_UNWANTED = (
    "AimEnabled,AvoidCorsURLLoaderRestartOnRedirect,AvoidUnnecessaryBeforeUnloadCheckSync,"
    "DestroyProfileOnBrowserClose,HttpsFirstBalancedModeAutoEnable,HttpsUpgrades,LensOverlay,"
    "MediaRouter,NetworkTimeServiceQuerying,OptimizationHints,PaintHolding,PreconnectToSearch,"
    "ThirdPartyStoragePartitioning,Translate"
)


def launch_chromium(playwright):
    return playwright.chromium.launch(
        executable_path=find_program("chromium", "chromium-browser", "google-chrome"),
        args=[f"--disable-features={_UNSEEN},{_UNWANTED}"],
    )


def small_disk(folder, size):
    """The start of a command that finds a disk of that size at `folder`."""
    folder.mkdir(exist_ok=True)
    launcher = [find_program("unshare"), "--map-root-user", "--mount", "sh", "-c"]
    launcher += [f'mount -t tmpfs -o size={size} none "$0" && exec "$@"', folder]
    if subprocess.run([*launcher, "true"], capture_output=True).returncode:
        pytest.skip("this system lets no process mount a small disk of its own")
    return launcher
