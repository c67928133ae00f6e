//! Drives headless Chromium over its DevTools pipe, with real mouse events.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::{env, fs};

use serde_json::{Value, json};
use tempfile::TempDir;

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync \
    --disable-background-networking --disable-component-update --remote-debugging-pipe \
    --window-size=1200,2400";

pub(crate) struct Browser {
    child: Child,
    replies: BufReader<ChildStdout>,
    folder: TempDir,
    session: Option<Value>,
    last_id: u64,
    /// Everything that the browser said unasked.
    events: Vec<Value>,
}

impl Browser {
    /// `None` if Chromium is not installed, which CI must not let pass.
    pub(crate) fn start() -> Option<Self> {
        let missing = |error: std::io::Error| error.kind() == ErrorKind::NotFound;
        if Command::new("chromium").arg("--version").output().is_err_and(missing) {
            assert_ne!(env::var("CI").as_deref(), Ok("true"), "chromium is not on PATH");
            eprintln!("skipped: chromium is not on PATH");
            return None;
        }
        let folder = TempDir::new().unwrap();
        let is_root = folder.path().metadata().unwrap().uid() == 0;
        // The shell moves the pipes to descriptors 3 and 4, where Chromium expects them.
        let mut child = Command::new("sh")
            .args(["-c", r#"exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null"#, "sh"])
            .args(FLAGS.split_whitespace())
            .args(is_root.then_some("--no-sandbox"))
            .arg(format!("--user-data-dir={}", folder.path().join("profile").display()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let replies = BufReader::new(child.stdout.take().unwrap());
        let mut browser =
            Self { child, replies, folder, session: None, last_id: 0, events: Vec::new() };

        let target = browser.call("Target.createTarget", json!({ "url": "about:blank" }));
        let attach = json!({ "targetId": target["targetId"], "flatten": true });
        browser.session = Some(browser.call("Target.attachToTarget", attach)["sessionId"].take());
        for domain in ["Page", "Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        Some(browser)
    }

    pub(crate) fn call(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        let mut request = json!({ "id": self.last_id, "method": method, "params": params });
        if let Some(session) = &self.session {
            request["sessionId"] = session.clone();
        }
        write!(self.child.stdin.as_ref().unwrap(), "{request}\0").unwrap();
        loop {
            let mut message = self.receive();
            if message["id"] == self.last_id {
                assert_eq!(message["error"], Value::Null, "{method}");
                return message["result"].take();
            }
            self.events.push(message);
        }
    }

    fn receive(&mut self) -> Value {
        let mut message = Vec::new();
        self.replies.read_until(0, &mut message).unwrap();
        assert_eq!(message.pop(), Some(0), "chromium has ended");
        serde_json::from_slice(&message).unwrap()
    }

    pub(crate) fn open(&mut self, page: &str) {
        let file = self.folder.path().join(format!("{}.html", self.last_id));
        fs::write(&file, page).unwrap();
        self.events.clear();
        self.call("Page.navigate", json!({ "url": format!("file://{}", file.display()) }));
        while self.events("Page.loadEventFired").is_empty() {
            let event = self.receive();
            self.events.push(event);
        }
    }

    /// The events of one kind since the page was opened.
    pub(crate) fn events(&self, method: &str) -> Vec<&Value> {
        self.events.iter().filter(|event| event["method"] == method).collect()
    }

    pub(crate) fn eval(&mut self, expression: &str) -> Value {
        let params = json!({ "expression": expression, "returnByValue": true });
        let mut reply = self.call("Runtime.evaluate", params);
        assert_eq!(reply["exceptionDetails"], Value::Null, "{expression}");
        reply["result"]["value"].take()
    }

    /// The visible text of every element that matches, a line each.
    pub(crate) fn text(&mut self, selector: &str) -> String {
        let all = format!("[...document.querySelectorAll({selector:?})]");
        let text =
            format!("{all}.filter(e => e.checkVisibility()).map(e => e.textContent).join('\\n')");
        self.eval(&text).as_str().unwrap().to_owned()
    }

    /// Sends a mouse event at half an element's height, and a share `across` of its width.
    pub(crate) fn mouse(&mut self, kind: &str, selector: &str, across: f64) {
        let mut event = self.eval(&format!(
            "{{ const element = document.querySelector({selector:?});
                element.scrollIntoView({{ block: 'nearest' }});
                const box = element.getBoundingClientRect();
                ({{ x: box.x + box.width * {across}, y: box.y + box.height / 2 }}) }}"
        ));
        event["type"] = kind.into();
        if kind != "mouseMoved" {
            (event["button"], event["clickCount"]) = ("left".into(), 1.into());
        }
        self.call("Input.dispatchMouseEvent", event);
    }

    pub(crate) fn drag(&mut self, selector: &str, from: f64, to: f64) {
        self.mouse("mousePressed", selector, from);
        self.mouse("mouseReleased", selector, to);
    }

    pub(crate) fn click(&mut self, selector: &str) {
        self.drag(selector, 0.5, 0.5);
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Chromium shuts down, with its helpers, when its pipe closes.
        drop(self.child.stdin.take());
        let _ = self.child.wait();
    }
}
