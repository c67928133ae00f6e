//! The data of the page's flame graphs. `flames.js` draws them.
//!
//! A crate such as inferno draws an image with a script and colours of its own, which can neither
//! show a line of source nor follow the page's theme.

use leakfinder_recording::{DependencyCall, Frame, Location, Part};
use serde::Serialize;

use crate::content::dependency;
use crate::content::peak::{notable, part};
use crate::findings::{Findings, Leak, Peak};
use crate::text::{printable, shortened};

/// A box narrower than one part in this many cannot be seen or clicked.
const NARROWEST: u64 = 1000;

pub(super) struct Flame {
    pub(super) title: String,
    root: Node,
}

#[derive(Default, Serialize)]
struct Node {
    name: String,
    bytes: u64,
    /// Its file and line, and the text there.
    #[serde(skip_serializing_if = "Option::is_none")]
    at: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    children: Vec<Node>,
}

impl Flame {
    pub(super) fn data(&self) -> String {
        serde_json::to_string(&self.root).unwrap_or_default()
    }
}

impl Node {
    fn named(name: &str) -> Self {
        Self { name: printable(&shortened(name)).into(), ..Self::default() }
    }

    fn of_line(at: &Location, findings: &Findings) -> Self {
        let source =
            findings.sources.iter().find(|line| line.line == at.line && line.file == at.file);
        let file_name = at.file.rsplit(['/', '\\']).next().unwrap_or_default();
        Self {
            at: Some(printable(&at.to_string()).into()),
            source: source.map(|line| printable(line.text.trim()).into()),
            ..Self::named(&format!("{file_name}:{}", at.line))
        }
    }

    fn of_frame(frame: &Frame, findings: &Findings) -> Option<Self> {
        let line = frame.at.as_ref().map(|at| Self::of_line(at, findings));
        line.or_else(|| frame.function.as_deref().map(Self::named))
    }

    fn of_dependency(call: &DependencyCall, findings: &Findings) -> Self {
        let source = dependency::source_text(call, &findings.sources);
        Self {
            at: Some(printable(&dependency::full_name(call)).into()),
            source: source.map(|text| printable(text).into()),
            ..Self::named(&dependency::short_name(call))
        }
    }

    /// Counts bytes in this node and along a path below it.
    fn add(&mut self, path: impl IntoIterator<Item = Self>, bytes: u64) {
        let mut node = self;
        node.bytes = node.bytes.saturating_add(bytes);
        for next in path {
            let known = node
                .children
                .iter()
                .position(|child| child.name == next.name && child.at == next.at);
            let index = known.unwrap_or(node.children.len());
            node.children.extend(known.is_none().then_some(next));
            node = &mut node.children[index];
            node.bytes = node.bytes.saturating_add(bytes);
        }
    }

    fn tidy(&mut self, narrowest: u64) {
        self.children.retain(|child| child.bytes > narrowest);
        self.children.sort_by_key(|child| std::cmp::Reverse(child.bytes));
        self.children.iter_mut().for_each(|child| child.tidy(narrowest));
    }
}

/// One for each peak, then one for what is kept of each memory.
pub(super) fn all(findings: &Findings) -> Vec<Flame> {
    let peaks = notable(findings).filter(|peak| !peak.shares.is_empty());
    let mut flames: Vec<_> = peaks.map(|peak| of_peak(peak, findings)).collect();
    let mut kept: Vec<_> =
        findings.leaks.iter().chain(findings.held.iter().map(|held| &held.growth)).collect();
    kept.sort_by_key(|leak| leak.memory);
    flames.extend(kept.chunk_by(|a, b| a.memory == b.memory).map(|kept| of_kept(kept, findings)));
    flames.retain(|flame| flame.root.bytes > 0);
    flames.iter_mut().for_each(|flame| flame.root.tidy(flame.root.bytes / NARROWEST));
    flames
}

fn of_peak(peak: &Peak, findings: &Findings) -> Flame {
    // A path in a recording may be of any length.
    const DEEPEST: usize = 16;
    let mut root = Node::named("all");
    for share in &peak.shares {
        let calls = share
            .path
            .iter()
            .take(DEEPEST)
            .rev()
            .filter_map(|frame| Node::of_frame(frame, findings));
        let innermost = &share.inside[share.inside.len().saturating_sub(DEEPEST)..];
        let inside = innermost.iter().map(|call| Node::of_dependency(call, findings));
        let path = [Node::named(part(share.part))].into_iter().chain(calls).chain(inside);
        root.add(path.chain(share.op.as_deref().map(Node::named)), share.bytes);
    }
    root.add([part(Part::BeforeLoop), "older than the finder"].map(Node::named), peak.older);
    root.add([Node::named(part(Part::Unknown))], peak.bytes.saturating_sub(root.bytes));
    Flame { title: format!("The {} peak, by part, call and op", peak.memory), root }
}

fn of_kept(kept: &[&Leak], findings: &Findings) -> Flame {
    let mut root = Node::named("all");
    for leak in kept {
        let keeper = || {
            let users_line = match &leak.kept_at {
                Some(at) => Node::of_line(at, findings),
                None => Node::named(leak.step.as_deref().unwrap_or("unknown keeper")),
            };
            let inside = leak.inside.last().map(|call| Node::of_dependency(call, findings));
            [users_line].into_iter().chain(inside)
        };
        let mut left = leak.total_bytes;
        for site in &leak.allocation_sites {
            let bytes = ((site.share * leak.total_bytes as f64) as u64).min(left);
            root.add(keeper().chain(Node::of_frame(&site.frame, findings)), bytes);
            left -= bytes;
        }
        root.add(keeper(), left);
    }
    let title = format!(
        "Kept {} memory, by the line that keeps it and the line that allocates it",
        kept[0].memory
    );
    Flame { title, root }
}
