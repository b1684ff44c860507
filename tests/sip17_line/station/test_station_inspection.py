"""Sizes in millimetres, and damage, from the pages to the next fit."""

import io
import re

import numpy as np
import pytest
from PIL import Image, ImageDraw
from playwright.sync_api import expect

from sip17_line.exports.request import Request
from sip17_line.station.learning import update


def button(page, name):
    return page.get_by_role("button", name=name)


def plate(rng, length=60, is_cracked=False):
    """A PNG of a grainy plate with two holes, anywhere on a bright belt."""
    picture = Image.new("L", (112, 112), 215)
    pen, (x, y) = ImageDraw.Draw(picture), rng.integers(-5, 6, 2) + 56
    pen.rectangle([x - length // 2, y - 20, x + length // 2, y + 20], fill=90)
    for side in (-16, 16):
        pen.ellipse([x + side - 5, y - 5, x + side + 5, y + 5], fill=215)
    if is_cracked:
        pen.line([(x - 6, y - 17), (x + 4, y - 6), (x - 3, y + 14)], fill=10, width=3)
    pixels = np.asarray(picture) * rng.uniform(0.97, 1.03) + rng.normal(0, 3, (112, 112))
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def test_one_taught_part_is_measured_limited_and_checked_for_damage(
    serve, visit, pretrained, monkeypatch
):
    pretrained()
    monkeypatch.setattr(update, "PLAIN_FIT", Request())
    client, rng = serve(None), np.random.default_rng(0)
    client.tell("/v1/teach/start", name="Plate")
    client.feed([plate(rng, int(rng.integers(58, 63))) for _ in range(30)])
    assert client.json("/v1/teach")["inspect"]
    client.tell("/v1/teach/fit")
    assert client.job()["message"] == "Version 1 is live."
    good = client.feed([plate(rng) for _ in range(10)])
    assert sum(record["outcome"] == "accept" for record in good) >= 7

    page = visit(f"{client.url}/#models", viewport={"width": 1024, "height": 768})
    page.get_by_text("Sizes", exact=True).click()
    button(page, "Type a part's length").click()
    page.get_by_label("Length in mm").fill("30.5")
    button(page, "Save and go live").click()
    expect(page.locator("#version")).to_have_text("Model version 2")
    expect(page.locator(".models")).not_to_have_attribute("aria-disabled", "true")
    button(page, "Plate No limits").click()
    page.get_by_label("Longest").fill("33")
    button(page, "Save and go live").click()
    expect(button(page, "Length up to 33 mm")).to_be_visible()
    long = client.decide(plate(rng, 80))
    assert (long["length_mm"], long["width_mm"]) == pytest.approx((40.5, 20.5), abs=1)
    assert (long["why"]["code"], long["bin"]) == ("out_of_limits", 0) and "33" in long["reason"]
    client.label([long["id"]], answer="not_ours")

    cracked = client.decide(plate(rng, is_cracked=True))
    assert cracked["why"]["code"] == "damaged"
    page.get_by_role("link", name="Live").click()
    expect(page.locator(".latest")).to_contain_text("DamagedPlate")
    assert page.locator(".latest img").evaluate(
        "image => image.src.endsWith('heat') && image.naturalWidth"
    )
    client.label(
        [r["id"] for r in good if r["outcome"] == "reject"] or [good[0]["id"]], answer="good"
    )
    page.get_by_role("link", name="Review 1").click()
    expect(page.locator(".closer > img")).to_have_attribute("src", re.compile("heat$"))
    button(page, "Damaged").click()
    expect(page.get_by_text("Nothing to review")).to_be_visible()
    table = client.examples()
    assert [row["damaged"] for row in table["examples"]].count(True) == 1
    assert table["limits"]["Plate"]["max_length"] == 33
    assert table["pixels_per_mm"] == pytest.approx(2, abs=0.05)
