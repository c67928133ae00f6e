//! Findings such as a damaged or crafted recording could give.

use leakfinder_recording::{DependencyCall, Frame, Location, SourceLine};
use leakfinder_report::Findings;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

/// Text that would act on a terminal or a page.
pub(crate) const HOSTILE: &str =
    "\x1b[2J\r\n\u{9b}\u{202e}</script><img src=x onerror=\"document.title='run'\"><!--";

struct Oddities(StdRng);

impl Oddities {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.0).unwrap()
    }

    fn text(&mut self) -> String {
        let pieces = [
            HOSTILE,
            "",
            "\t",
            "                          ",
            "f(",
            ")",
            "前向",
            "e\u{301}",
            "👩‍💻",
            "\"",
        ];
        (0..self.pick(&[0, 1, 2, 4, 40])).map(|_| self.pick(&pieces)).collect()
    }

    fn whole(&mut self) -> u64 {
        self.pick(&[0, 1, 1000, u64::MAX])
    }

    fn real(&mut self) -> f64 {
        self.pick(&[0.0, 0.5, -1.0, 1e300, f64::NAN, f64::INFINITY])
    }

    fn location(&mut self, sources: &mut Vec<SourceLine>) -> Option<Location> {
        let file = self.pick(&["a.rs", "a.rs", HOSTILE, ""]).to_owned();
        let line = self.pick(&[0, 1, 2, 3, 900, u32::MAX - 2, u32::MAX]);
        let column =
            self.pick(&[None, Some(0), Some(1), Some(2), Some(7), Some(30), Some(u32::MAX)]);
        sources.push(SourceLine { file: file.clone(), line, text: self.text() });
        self.0.random_bool(0.9).then_some(Location { file, line, column })
    }

    fn inside(&mut self, sources: &mut Vec<SourceLine>) -> Vec<DependencyCall> {
        let frame = Frame { function: Some(self.text()), at: self.location(&mut Vec::new()) };
        let call = DependencyCall::new(self.text(), Some(self.text()), frame);
        if let Some(at) = call.source_location() {
            sources.push(SourceLine { file: at.file, line: at.line, text: self.text() });
        }
        vec![call; self.pick(&[0, 1, 2])]
    }
}

/// [`super::full`], with its text and figures replaced.
pub(crate) fn odd(seed: u64) -> Findings {
    let mut odd = Oddities(StdRng::seed_from_u64(seed));
    let mut findings = super::full();
    (findings.program, findings.reason, findings.notes) =
        (odd.text(), Some(odd.text()), vec![odd.text()]);
    (findings.iterations, findings.seconds) = (odd.whole(), Some(odd.real()));
    findings.leaks.truncate(odd.pick(&[0, 3, 3, 3]));
    for leak in findings.leaks.iter_mut().chain(&mut findings.minor) {
        (leak.step, leak.when) = (Some(odd.text()), Some(odd.text()));
        (leak.cause, leak.fix, leak.evidence) = (odd.text(), odd.text(), odd.text());
        (leak.bytes_per_iteration, leak.total_bytes, leak.onset) =
            (odd.whole(), odd.whole(), odd.whole());
        leak.kept_at = odd.location(&mut findings.sources);
        leak.inside = odd.inside(&mut findings.sources);
        leak.allocation_sites.extend(leak.allocation_sites.clone());
        for site in &mut leak.allocation_sites {
            (site.step, site.share) = (odd.text(), odd.real());
            site.frame.at = odd.location(&mut findings.sources);
        }
        leak.call_path.iter_mut().for_each(|frame| frame.function = Some(odd.text()));
        leak.after.iter_mut().for_each(|checkpoint| checkpoint.name = odd.text());
    }
    if let Some(finding) = &mut findings.out_of_memory {
        finding.failure.inside = odd.inside(&mut findings.sources);
    }
    for row in &mut findings.steps {
        (row.step, row.peak, row.at) =
            (odd.text(), Some(odd.whole()), odd.location(&mut Vec::new()));
    }
    for usage in &mut findings.usage {
        (usage.used, usage.limit, usage.iterations_left) =
            (Some(odd.whole()), Some(odd.whole()), Some(odd.whole()));
        (usage.share, usage.seconds_left, usage.limit_source) =
            (Some(odd.real()), Some(odd.real()), Some(odd.text()));
    }
    for curve in &mut findings.curves {
        let length = odd.pick(&[0, 1, 5]);
        curve.points =
            (0..length).map(|_| (odd.whole(), odd.pick(&[i64::MIN, 0, i64::MAX]))).collect();
    }
    if let Some(tree) = &mut findings.tree {
        (tree.step, tree.rule, tree.mse, tree.root.value) =
            (Some(odd.text()), odd.text(), Some(odd.real()), odd.real());
        tree.root.split.iter_mut().for_each(|split| split.condition = odd.text());
        tree.importances.insert(odd.text(), odd.real());
    }
    for trial in findings.bisection.iter_mut().flat_map(|search| &mut search.trials) {
        (trial.cut.step, trial.bytes_per_iteration) = (odd.text(), Some(odd.real()));
    }
    for line in findings.census.iter_mut().flat_map(|census| &mut census.lines) {
        (line.op, line.bytes) = (Some(odd.text()), odd.whole());
    }
    findings
}
