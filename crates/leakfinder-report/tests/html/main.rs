//! The page, as a string and in a browser.
#![cfg(unix)]

mod browser;
#[path = "../common/mod.rs"]
mod common;

use browser::Browser;
use common::{HOSTILE, full, odd, typical};
use leakfinder_report::Findings;
use leakfinder_report::{html, printable};
use serde_json::json;

const CHART: &str = ".chart svg";

/// Nothing threw, nothing was refused, and nothing but the page was fetched.
fn assert_quiet(browser: &mut Browser) {
    assert_eq!(browser.eval("document.querySelectorAll('img, script').length"), 1);
    for trouble in ["Runtime.exceptionThrown", "Log.entryAdded"] {
        assert!(browser.events(trouble).is_empty(), "{:?}", browser.events(trouble));
    }
    assert_eq!(browser.events("Network.requestWillBeSent").len(), 1);
}

#[test]
fn odd_findings_add_no_markup() {
    for seed in 0..100 {
        let page = html(&odd(seed));
        assert!(page.trim_end().ends_with("</html>"), "seed {seed}");
        assert_eq!(page.matches("</script>").count(), 1, "seed {seed}");
        for forbidden in ["<img", "<!--", "\x1b", "\u{9b}", "\u{202e}"] {
            assert!(!page.contains(forbidden), "seed {seed}: {forbidden:?}");
        }
    }
}

#[test]
fn the_page_shows_the_finding_first_and_then_all_evidence() {
    let Some(mut browser) = Browser::start() else { return };
    browser.open(&html(&full()));
    insta::assert_snapshot!(browser.text("h2"));
    assert_eq!(browser.text("pre .keeper"), "push(loss)");
    assert_eq!(browser.text(".prediction"), "238 KiB270 rows");
    assert_eq!(browser.eval("document.querySelectorAll('polyline.projection').length"), 1);
    assert_quiet(&mut browser);

    browser.open(&html(&Findings::default()));
    assert_eq!(browser.text(".verdict"), "inconclusive");
    assert_quiet(&mut browser);
}

#[test]
fn charts_answer_to_hover_and_zoom() {
    let Some(mut browser) = Browser::start() else { return };
    browser.open(&html(&typical()));
    assert_eq!(browser.text(".tooltip"), "");
    browser.mouse("mouseMoved", CHART, 0.995);
    assert_eq!(browser.text(".tooltip"), "iteration 400heap: 77.73 MiB");

    let axis = ".chart:first-child .iteration";
    assert_eq!(browser.text(axis), "0\n100\n200\n300\n400");
    browser.drag(CHART, 0.995, 0.78);
    assert_eq!(browser.text(axis), "320\n340\n360\n380\n400");
    browser.click(".chart button");
    assert_eq!(browser.text(axis), "0\n100\n200\n300\n400");
    assert_quiet(&mut browser);
}

#[test]
fn the_page_follows_light_and_dark_until_the_reader_chooses() {
    let Some(mut browser) = Browser::start() else { return };
    browser.open(&html(&typical()));
    let background = "getComputedStyle(document.body).backgroundColor";
    let [light, dark] = ["light", "dark"].map(|scheme| {
        let features = json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] });
        browser.call("Emulation.setEmulatedMedia", features);
        browser.eval(background)
    });
    assert_ne!(light, dark);
    let card = |selector| {
        format!("getComputedStyle(document.querySelector('{selector}')).backgroundColor")
    };
    assert_eq!(browser.eval(&card(".problem")), browser.eval(&card(".chart")));
    browser.click("#theme");
    assert_eq!(browser.eval(background), light);
}

#[test]
fn one_iteration_has_a_timeline_and_a_flame_graph_in_light_and_dark() {
    let Some(mut browser) = Browser::start() else { return };
    let name = "<img src=x>'\"";
    browser.open(&html(&common::peak::one_iteration(name)));
    assert_eq!(browser.eval("document.querySelectorAll('.chart:first-child circle').length"), 1);
    assert!(browser.text(".chart:first-child text").contains("800 MiB"), "it must reach the peak");
    assert_eq!(browser.text(".chart .step"), format!("{name}\nbackward"));
    let largest = ".flame button[title^='model.rs:40']";
    let looks = ["light", "dark"].map(|scheme| {
        let features = json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] });
        browser.call("Emulation.setEmulatedMedia", features);
        browser.click(largest);
        assert_eq!(browser.text(".chosen"), "src/model.rs:40: 500 MiB, 55.6%");
        assert_eq!(browser.text(".flame pre"), name);
        browser.click(".flame button");
        assert_eq!(browser.text(".flame pre"), "");
        browser.eval(&format!("getComputedStyle(document.querySelector({largest:?})).color"))
    });
    assert_ne!(looks[0], looks[1]);
    assert_quiet(&mut browser);
}

#[test]
fn hostile_names_stay_text_in_the_browser() {
    let Some(mut browser) = Browser::start() else { return };
    let mut findings = typical();
    let name = &HOSTILE[HOSTILE.find('<').unwrap()..];
    findings.leaks[0].step = Some(name.into());
    findings.sources[1].text = HOSTILE.into();
    findings.curves[1].step = Some(name.into());
    browser.open(&html(&findings));
    browser.mouse("mouseMoved", ".chart:last-child svg", 0.5);
    for selector in [".problem h2", ".legend", ".tooltip"] {
        assert!(browser.text(selector).contains(name), "{selector}");
    }
    assert!(browser.text("pre").contains(&*printable(HOSTILE)));
    assert_quiet(&mut browser);

    for seed in 0..8 {
        browser.open(&html(&odd(seed)));
        assert_quiet(&mut browser);
    }
}
