"""The operator's pages, in Chromium."""

import http.server
import threading

from playwright.sync_api import expect

MARKUP = "<img src=x onerror=alert(1)>"
TABLET = {"viewport": {"width": 768, "height": 1024}, "has_touch": True}


def button(page, name):
    return page.get_by_role("button", name=name)


def test_an_operator_watches_reviews_and_looks_up_by_touch(serve, visit, parts):
    client = serve(token="correct-horse")
    page = visit(client.url, timezone_id="Asia/Tokyo", **TABLET)
    page.get_by_label("Token").fill("correct-horse")
    button(page, "Open").tap()
    expect(page.get_by_text("Waiting for the first part")).to_be_visible()
    client.decide(parts("ring")[0], part_id=MARKUP)
    expect(page.locator(".latest")).to_contain_text("Acceptring")
    expect(page.locator(".latest")).to_contain_text(MARKUP)
    expect(page.locator("#alarms")).to_have_text("✓Running, with no alarms")
    client.feed(parts("cross")[:1], 15)
    expect(page.locator("#alarms")).to_contain_text("were rejected")

    page.get_by_role("link", name="Review 15").tap()
    button(page, "Part 15").tap()
    expect(page.get_by_text("14 of 15 get your answer")).to_be_visible()
    for control in page.locator("button:visible, nav a").all():
        assert min(control.bounding_box()[side] for side in ("width", "height")) >= 44
    assert page.evaluate("document.documentElement.scrollWidth") == 768
    button(page, "New class").tap()
    page.get_by_label("Name", exact=True).fill("rnig")
    expect(page.locator(".hint")).to_have_text("Did you meanring")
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
    expect(page.get_by_role("dialog")).to_contain_text("below the threshold")
    page.get_by_label("Label", exact=True).select_option("disc")
    button(page, "Save label").tap()
    expect(page.locator(".log tbody tr")).to_contain_text("disc")
    button(page, "New class").tap()
    page.get_by_label("Name", exact=True).fill("Cog")
    page.keyboard.press("Enter")
    expect(page.locator("dialog strong")).to_have_text("Cog")

    page.keyboard.press("Escape")
    page.get_by_label("Part id").fill("")
    page.get_by_label("Time of day, from").fill("08:00")
    button(page, "Find").tap()
    expect(page.locator("#toast")).to_contain_text("a date too")
    page.get_by_label("Time of day, from").fill("")
    day = page.evaluate("new Date().toLocaleDateString('sv')")
    for field, rows in (("From", 16), ("Until", 16), ("Time of day, until", 0)):
        page.get_by_label(field, exact=True).fill(day if rows else "00:00")
        with page.expect_download() as file:
            button(page, "Download CSV").tap()
        assert file.value.path().read_text().count("+09:00") == rows


def test_an_operators_pages_offer_only_what_the_token_allows(serve, visit, parts):
    client = serve(token="correct-horse", operator_token="battery-staple")
    client.feed(parts("cross")[:1])
    page = visit(f"{client.url}/#review")

    def log_in(token):
        page.get_by_label("Token").fill(token)
        button(page, "Open").click()

    log_in("battery-staple")
    button(page, "disc").click()
    expect(page.get_by_text("Saved 1 part: disc")).to_be_visible()
    page.get_by_role("link", name="Models").click()
    expect(page.get_by_role("heading", name="Version 1")).to_be_visible()
    expect(
        page.locator("main :is(button, .button):visible, [href='#teach']:visible")
    ).to_have_count(0)
    button(page, "Operator").click()
    log_in("correct-horse")
    expect(page.get_by_role("link", name="Download a backup")).to_be_visible()


def test_the_audit_is_blind_and_works_by_keyboard(serve, visit, parts):
    client = serve(audit_share=1)
    client.decide(parts("bar")[0])
    client.decide(parts("disc")[0])
    page = visit(f"{client.url}/#review")

    def press(key, waiting):
        expect(button(page, "Skip")).to_be_enabled()
        page.keyboard.press(key)
        page.keyboard.press(key)  # Which must not reach the next part.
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
    client.inspector.audit_share = 0
    client.decide(parts("cross")[0])
    page = visit(f"{client.url}/#review")
    button(page, "Audit (2)").click()
    expect(page.get_by_text("Which part is this?")).to_be_visible()
    expect(button(page, "bar")).to_be_enabled()
    button(page, "bar").focus()
    page.keyboard.down("Enter")
    expect(button(page, "Audit (1)")).to_be_enabled()
    page.keyboard.down("Enter")  # It is still held.
    page.keyboard.up("Enter")
    expect(button(page, "bar")).to_be_enabled()
    assert client.json("/v1/models")["labelled"] == {"bar": 1}

    page.route("**/v1/decisions/3", lambda route: route.abort())
    button(page, "Rejects (1)").click()
    expect(page.locator("#toast")).to_contain_text("does not answer")
    expect(button(page, "bar")).to_be_hidden()
    page.unroute_all()
    expect(page.get_by_alt_text("The rejected part")).to_be_visible()


def test_a_new_model_goes_live_and_back_with_one_tap_each(serve, visit, parts, lenient_zip):
    client = serve()
    client.label([client.decide(parts("cross")[0])["id"]], answer="not_ours")
    page = visit(f"{client.url}/#models")
    upload = {"name": "export.zip", "mimeType": "application/zip", "buffer": lenient_zip}
    page.locator("input[type=file]").set_input_files(upload)
    expect(page.get_by_role("row", name="Not parts of ours")).to_contain_text("0% → 100%")
    assert client.json("/v1/status")["version"] == 1
    button(page, "Put version 2 live").click()
    expect(page.get_by_role("dialog")).to_contain_text("lets 1 of 1 unknown parts through")
    button(page, "Go live anyway").click()
    expect(page.locator("#version")).to_have_text("Model version 2")
    button(page, "Roll back to version 1").click()
    expect(page.locator("#version")).to_have_text("Model version 1")
    expect(button(page, "Roll back")).to_be_hidden()  # So a second tap cannot undo it.

    page.get_by_text("Classes and their bins").click()
    button(page, "ring").click()
    page.get_by_label("Name", exact=True).fill("washer")
    button(page, "Rename").click()
    expect(button(page, "washer")).to_be_visible()
    assert client.json("/v1/status")["classes"] == ["bar", "disc", "washer"]
    button(page, "Bin 3").click()
    page.get_by_label("Bin", exact=True).fill("1")
    expect(page.locator(".hint")).to_have_text("It is shared with bar.")
    button(page, "Save").click()
    expect(button(page, "Bin 1")).to_have_count(2)
    assert client.decide(parts("ring")[0])["bin"] == 1

    page.get_by_role("link", name="Report").click()
    expect(page.get_by_role("row", name="washer").locator("td").first).to_have_text("1")
    expect(page.locator(".sheet code")).to_have_count(3)
    with page.expect_download() as file:
        button(page, "Download CSV").click()
    assert "parts,washer,accept,1" in file.value.path().read_text()
    page.emulate_media(media="print")
    expect(page.locator("nav:visible, button:visible")).to_have_count(0)
    expect(page.get_by_role("row", name="washer")).to_be_visible()


def test_live_is_green_only_while_parts_are_judged(serve, visit, frame_fit, frames, later):
    client = serve(frame_fit, empty_frames=5)
    page = visit(client.url)
    banners = page.locator("#alarms")

    def shows(text):
        expect(banners).to_contain_text(text)
        assert page.locator(".calm").count() == ("Running" in text)

    shows("No frame has come yet")
    client.feed([frames("empty")], 5)
    shows("The last 5 frames were empty")
    expect(page.locator(".latest")).to_contain_text("EmptyNo part")
    expect(page.locator(".bin").first).to_contain_text("Bin 00")
    client.feed([frames("disc"), frames("two")])
    shows("Running")
    expect(page.locator(".figures")).to_contain_text("67%accepted, of 333%to a person")
    later(7 * 60)
    shows("Paused: no frame since")
    expect(page.locator(".latest")).to_have_css("opacity", "0.5")
    for _ in range(5):
        client.post("/v1/decisions", content=frames("disc")[:200])
    shows("5 of the last 12 frames could not be judged")
    expect(page.locator(".tally")).to_contain_text("5 empty · 5 refused")

    # The station stops during a comparison, and while the page waits for a photo.
    page.route("**/image?*", lambda route: None)
    client.feed([frames("cross")])
    client.store.journal.remember("job", {"state": "running"})
    serve.stop()
    shows("The station does not answer")
    serve(frame_fit, port=client.base_url.port)
    shows("5 of the last 13 frames could not be judged")
    page.get_by_role("link", name="Models").click()
    expect(page.locator(".job")).to_contain_text("Interrupted; the live model is unchanged")


def test_the_tiles_hold_still_while_one_has_the_focus(serve, visit, parts):
    client = serve()
    client.feed(parts("bar")[:2])
    page = visit(client.url)
    page.locator(".tile").focus()
    client.feed(parts("ring")[:2])
    expect(page.locator(".latest")).to_contain_text("ring")
    expect(page.locator(".tile")).to_have_text(["✓Acceptbar"])
    page.locator(".tile").dblclick()
    expect(page.get_by_role("dialog")).to_have_accessible_name("Decision 1")


def test_two_reviewers_and_saves_that_hang_or_lose_their_reply(serve, visit, parts):
    client = serve()
    client.feed(parts("cross")[:1], 2)
    one, other = (visit(f"{client.url}/#review") for _ in range(2))
    expect(other.get_by_text("2 of 2 get your answer")).to_be_visible()

    def lose_the_reply(route):
        route.fetch()
        route.abort()

    one.route("**/v1/labels", lose_the_reply, times=1)
    button(one, "bar").click()
    expect(one.locator("#toast")).to_contain_text("not known whether that was saved")
    expect(one.get_by_text("Saved 2 parts: bar")).to_be_visible()
    button(other, "disc").click()
    expect(other.locator("#toast")).to_contain_text("Someone else has just answered")
    expect(other.get_by_text("Nothing to review")).to_be_visible()
    client.label([2], "ring")

    one.evaluate("AbortSignal.timeout = AbortSignal.timeout.bind(AbortSignal, 1000), 0")
    one.route("**/v1/labels/undo", lambda route: None, times=1)
    button(one, "Undo").click()
    expect(one.locator("#toast")).to_contain_text("theirs stays")
    assert client.json("/v1/models")["labelled"] == {"ring": 1}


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
