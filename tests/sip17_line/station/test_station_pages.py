"""The operator's pages, in Chromium."""

import http.server
import shutil
import threading

import pytest
from playwright.sync_api import expect, sync_playwright

QUIET = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--no-first-run", "--disable-quic"),
]
MARKUP = "<img src=x onerror=alert(1)>"
TABLET = {"viewport": {"width": 768, "height": 1024}, "has_touch": True}

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def visit(browser):
    """Opens a page, and fails on a script's error or a request that leaves this machine."""
    contexts, faults = [], []

    def open_(url, **device):
        contexts.append(browser.new_context(**device))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog))
        page.on("request", lambda r: r.url.startswith("http://127.0.0.1:") or faults.append(r.url))
        page.goto(url)
        return page

    yield open_
    for context in contexts:
        context.close()
    assert faults == []


def button(page, name):
    return page.get_by_role("button", name=name)


def test_an_operator_watches_reviews_and_looks_up_by_touch(serve, visit, parts):
    client = serve(token="correct-horse")
    page = visit(client.url, **TABLET)
    page.get_by_label("Token").fill("correct-horse")
    button(page, "Open").tap()
    expect(page.get_by_text("Waiting for the first part")).to_be_visible()
    client.decide(parts("ring")[0], part_id=MARKUP)
    expect(page.locator(".latest")).to_contain_text("Acceptring")
    expect(page.locator(".latest")).to_contain_text(MARKUP)
    for _ in range(15):
        client.decide(parts("cross")[0])
    expect(page.locator("#alarms")).to_contain_text("A part that the model does not know")

    page.get_by_role("link", name="Review 15").tap()
    button(page, "Part 15").tap()
    expect(page.get_by_text("14 of 15 similar parts")).to_be_visible()
    for control in page.locator("button:visible, nav a").all():
        assert min(control.bounding_box()[side] for side in ("width", "height")) >= 44
    assert page.evaluate("document.documentElement.scrollWidth") == 768
    button(page, "New class").tap()
    page.get_by_label("Name", exact=True).fill(MARKUP)
    button(page, "Label 14 parts").tap()
    expect(page.get_by_text(f"Saved 14 parts: {MARKUP}")).to_be_visible()
    button(page, MARKUP).tap()
    expect(page.get_by_text("Nothing to review")).to_be_visible()
    assert client.json("/v1/models")["labelled"] == {MARKUP: 15}

    page.get_by_role("link", name="History").tap()
    expect(page.locator(".log tbody tr")).to_have_count(16)
    page.get_by_label("Part id").fill(MARKUP)
    button(page, "Find").tap()
    expect(page.locator(".log tbody tr")).to_have_count(1)
    button(page, "Open decision 1").tap()
    expect(page.get_by_role("dialog")).to_contain_text(client.json("/v1/status")["model"])
    expect(page.locator("dialog img")).to_have_js_property("naturalWidth", 48)


def test_the_audit_is_blind_and_works_by_keyboard(serve, visit, parts):
    client = serve(audit_share=1)
    client.decide(parts("bar")[0])
    client.decide(parts("disc")[0])
    page = visit(f"{client.url}/#review")

    def press(key, waiting):
        expect(page.locator(".review")).to_have_attribute("aria-busy", "false")
        page.keyboard.press(key)
        expect(button(page, f"Audit ({waiting})")).to_be_visible()

    expect(page.get_by_text("Which part is this?")).to_be_visible()
    assert not {"disc", "accept"} & set(page.locator(".work").inner_text().lower().split())
    press("3", 1)
    press("u", 2)
    press("2", 1)
    press("x", 0)
    answers = [client.json(f"/v1/decisions/{id_}")["review"] for id_ in (1, 2)]
    assert [(a["answer"], a["label"]) for a in answers] == [("not_ours", None), ("class", "disc")]
    page.get_by_role("link", name="Live").press("Enter")
    expect(page.locator(".audited")).to_contain_text("50.0% of accepted parts were wrong (1 of 2)")

    serve()  # It stops the station that the page knows.
    expect(page.locator("#alarms")).to_contain_text("The station does not answer")


def test_no_tap_labels_a_part_that_was_not_shown(serve, visit, parts):
    client = serve(audit_share=1)
    for path in parts("bar")[:2]:
        client.decide(path)
    client.station.audit_share = 0
    client.decide(parts("cross")[0])
    page = visit(f"{client.url}/#review")
    button(page, "Audit (2)").click()
    expect(page.get_by_text("Which part is this?")).to_be_visible()
    button(page, "bar").click()
    expect(button(page, "Audit (1)")).to_be_visible()
    expect(page.locator(".review")).to_have_attribute("aria-busy", "false")
    button(page, "bar").dispatch_event("click", {"detail": 2})
    expect(page.locator(".review")).to_have_attribute("aria-busy", "false")
    assert client.json("/v1/models")["labelled"] == {"bar": 1}

    page.route("**/v1/decisions/3", lambda route: route.abort())
    button(page, "Rejects (1)").click()
    expect(page.locator("#toast")).to_contain_text("does not answer")
    expect(button(page, "bar")).to_be_hidden()
    page.unroute_all()
    expect(page.get_by_text("Nearest training photos")).to_be_visible()


def test_a_new_model_goes_live_and_back_with_one_tap_each(serve, visit, parts, lenient_zip):
    client = serve()
    client.label([client.decide(parts("cross")[0])["id"]], answer="not_ours")
    page = visit(f"{client.url}/#models")
    upload = {"name": "export.zip", "mimeType": "application/zip", "buffer": lenient_zip}
    page.locator("input[type=file]").set_input_files(upload)
    expect(page.get_by_role("row", name="Not parts of ours")).to_contain_text("0% → 100%")
    assert client.json("/v1/status")["version"] == 1
    button(page, "Put version 2 live").click()
    expect(page.locator("#version")).to_have_text("Model version 2")
    button(page, "Roll back to version 1").click()
    expect(page.locator("#version")).to_have_text("Model version 1")


def test_another_sites_page_cannot_use_an_operators_browser(serve, visit, parts):
    class Blank(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

    client = serve()
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Blank) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        page = visit(f"http://127.0.0.1:{other.server_port}")
        other.shutdown()
    page.evaluate(
        """([url, bytes]) =>
            fetch(url, {method: "POST", mode: "no-cors", body: new Uint8Array(bytes)})
            .catch(() => {})""",
        [f"{client.url}/v1/decisions", list(parts("bar")[0].read_bytes())],
    )
    assert 'sip17_refusals_total{status="403"} 1' in client.get("/metrics").text
    assert client.json("/v1/status")["decisions"] == 0
